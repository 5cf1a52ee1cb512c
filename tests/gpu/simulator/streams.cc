#include "streams.h"

#include <algorithm>
#include <map>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

#include "clock.h"
#include "contexts.h"
#include "log.h"
#include "settings.h"

struct Stream {
    int device;
    bool blocking; // takes turns with the default stream
    int64_t drains_at = 0;
    Graph *capture = nullptr;
    CaptureMode capture_mode = CAPTURE_RELAXED;
    int capturing_thread = 0;
};

struct Device {
    int64_t engine_free_at[ENGINES];
    int64_t drains_at;
    int64_t blocking_streams_drain_at;
    int64_t default_stream_drains_at;
};

static Device devices[MAX_GPUS];
static auto &streams = *new std::map<StreamHandle, Stream>;
static StreamHandle last_stream = 0x57000000;
static thread_local CaptureMode thread_capture_mode = CAPTURE_GLOBAL;

static int thread_id() {
    static thread_local int id = syscall(SYS_gettid);
    return id;
}

Work small_kernel(const char *name) {
    return {name, settings().kernel_ns};
}

Work arithmetic_kernel(const char *name, double flops) {
    return {name, std::max<int64_t>(settings().kernel_ns, flops / settings().flops_per_ns)};
}

Work transfer(const char *name, Engine engine, double bytes) {
    constexpr int64_t SHORTEST_NS = 1000;
    return {name, std::max<int64_t>(SHORTEST_NS, bytes / settings().bytes_per_ns), engine, "copy"};
}

StreamHandle create_stream(unsigned flags) {
    constexpr unsigned NON_BLOCKING = 1;
    Lock lock;
    last_stream += 16;
    streams[last_stream] = {current_device(), !(flags & NON_BLOCKING)};
    return last_stream;
}

static Stream &find_stream(StreamHandle handle) {
    auto found = streams.find(handle);
    if (found == streams.end()) misuse("the stream was never created, or is destroyed");
    return found->second;
}

void destroy_stream(StreamHandle handle) {
    Lock lock;
    find_stream(handle);
    streams.erase(handle);
}

// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
bool is_default_stream(StreamHandle handle) {
    return handle <= 2;
}

int stream_device(StreamHandle handle) {
    Lock lock;
    return is_default_stream(handle) ? current_device() : find_stream(handle).device;
}

int64_t hold_stream(StreamHandle handle, int64_t time) {
    Lock lock;
    Device &device = devices[stream_device(handle)];
    if (is_default_stream(handle)) {
        time = std::max({time, device.default_stream_drains_at, device.blocking_streams_drain_at});
        device.default_stream_drains_at = time;
    } else {
        Stream &stream = find_stream(handle);
        time = std::max(time, stream.drains_at);
        if (stream.blocking) {
            time = std::max(time, device.default_stream_drains_at);
            device.blocking_streams_drain_at = std::max(device.blocking_streams_drain_at, time);
        }
        stream.drains_at = time;
    }
    device.drains_at = std::max(device.drains_at, time);
    return time;
}

static int64_t enqueue(StreamHandle handle, const Work &work, int64_t launched) {
    Lock lock;
    if (is_capturing(handle)) {
        find_stream(handle).capture->push_back(work);
        return 0;
    }
    int device = stream_device(handle);
    int64_t &engine_free_at = devices[device].engine_free_at[work.engine];
    bool takes_turns = work.engine != COMPUTE || settings().serial;
    int64_t start = hold_stream(handle, std::max(now(), takes_turns ? engine_free_at : 0));
    int64_t end = engine_free_at = hold_stream(handle, start + work.duration);
    log_work({work.kind, work.name, device, handle, thread_id(), launched, start, end});
    return end;
}

// Returns when the call began.
static int64_t burn_launch_time() {
    int64_t began = now();
    burn_until(began + settings().launch_ns);
    return began;
}

int64_t launch(StreamHandle handle, const Work &work) {
    return enqueue(handle, work, burn_launch_time());
}

void launch_graph(StreamHandle handle, const Graph &graph) {
    int64_t launched = burn_launch_time();
    Lock lock;
    for (const Work &work : graph) enqueue(handle, work, launched);
}

Status wait_for_stream(StreamHandle handle) {
    if (is_capturing(handle)) return UNSUPPORTED_IN_CAPTURE;
    sleep_until(hold_stream(handle, 0));
    return SUCCESS;
}

static int64_t device_drains_at(int device) {
    Lock lock;
    return devices[device].drains_at;
}

void wait_for_device(int device) {
    sleep_until(device_drains_at(device));
}

Status begin_capture(StreamHandle handle, CaptureMode mode) {
    Lock lock;
    if (is_default_stream(handle)) return UNSUPPORTED_IN_CAPTURE;
    Stream &stream = find_stream(handle);
    if (stream.capture) return ILLEGAL_STATE;
    stream.capture = new Graph;
    stream.capture_mode = mode;
    stream.capturing_thread = thread_id();
    return SUCCESS;
}

Status end_capture(StreamHandle handle, Graph **graph) {
    Lock lock;
    if (!is_capturing(handle)) return ILLEGAL_STATE;
    *graph = std::exchange(find_stream(handle).capture, nullptr);
    return SUCCESS;
}

bool is_capturing(StreamHandle handle) {
    Lock lock;
    return !is_default_stream(handle) && find_stream(handle).capture;
}

CaptureMode exchange_capture_mode(CaptureMode mode) {
    return std::exchange(thread_capture_mode, mode);
}

// Stricter than CUDA, where a thread in thread-local mode may ignore another's global capture.
bool would_break_capture() {
    if (thread_capture_mode == CAPTURE_RELAXED) return false;
    Lock lock;
    for (const auto &[handle, stream] : streams) {
        if (!stream.capture || stream.capture_mode == CAPTURE_RELAXED) continue;
        if (stream.capture_mode == CAPTURE_GLOBAL || stream.capturing_thread == thread_id())
            return true;
    }
    return false;
}
