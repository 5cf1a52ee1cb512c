// libcuda. The profiler calls it, so it refuses all that might go wrong on a real device.
#include <cstdio>
#include <cstring>
#include <set>

#include "clock.h"
#include "contexts.h"
#include "events.h"
#include "log.h"
#include "settings.h"

API int cuInit() {
    DRIVER_CALL(NEEDS_NOTHING);
    initialize();
    return SUCCESS;
}

API int cuGetErrorString(int status, const char **text) {
    DRIVER_CALL(NEEDS_NOTHING);
    *text = status_text(status);
    return *text ? SUCCESS : INVALID_VALUE;
}

// Devices and contexts

API int cuDeviceGetCount(int *count) {
    DRIVER_CALL(NEEDS_INIT);
    *count = settings().gpus;
    return SUCCESS;
}

API int cuDeviceGet(int *device, int ordinal) {
    DRIVER_CALL(NEEDS_INIT);
    if (!is_device(ordinal)) return INVALID_DEVICE;
    *device = ordinal;
    return SUCCESS;
}

API int cuDeviceGetName(char *name, int size, int device) {
    DRIVER_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    snprintf(name, size, "%s", DEVICE_NAME);
    return SUCCESS;
}

// The two that the hardware check sizes a kernel by.
API int cuDeviceGetAttribute(int *value, int attribute, int device) {
    constexpr int MULTIPROCESSOR_COUNT = 16, MAX_THREADS_PER_MULTIPROCESSOR = 39;
    DRIVER_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    if (attribute != MULTIPROCESSOR_COUNT && attribute != MAX_THREADS_PER_MULTIPROCESSOR)
        return INVALID_VALUE;
    *value = attribute == MULTIPROCESSOR_COUNT ? 80 : 2048;
    return SUCCESS;
}

API int cuDevicePrimaryCtxRetain(Context **context, int device) {
    DRIVER_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    *context = primary_context(device);
    return SUCCESS;
}

API int cuCtxGetCurrent(Context **context) {
    DRIVER_CALL(NEEDS_INIT);
    *context = current_context();
    return SUCCESS;
}

API int cuCtxSetCurrent(Context *context) {
    DRIVER_CALL(NEEDS_INIT);
    set_context(context);
    return SUCCESS;
}

API int cuCtxPushCurrent_v2(Context *context) {
    DRIVER_CALL(NEEDS_INIT);
    push_context(context);
    return SUCCESS;
}

API int cuCtxPopCurrent_v2(Context **context) {
    DRIVER_CALL(NEEDS_INIT);
    Context *popped = pop_context();
    if (context) *context = popped;
    return popped ? SUCCESS : INVALID_CONTEXT;
}

API int cuCtxGetDevice(int *device) {
    DRIVER_CALL(NEEDS_INIT);
    if (!current_context()) return INVALID_CONTEXT;
    *device = current_device();
    return SUCCESS;
}

API int cuCtxSynchronize() {
    DRIVER_CALL(NEEDS_CONTEXT);
    log_sync(__func__);
    wait_for_device(current_device());
    return SUCCESS;
}

// Streams

// The default stream is that of the current context. Any other knows its own.
static Needs needs_of(StreamHandle stream) {
    return is_default_stream(stream) ? NEEDS_CONTEXT : NEEDS_INIT;
}

API int cuStreamCreate(StreamHandle *stream, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *stream = create_stream(flags);
    return SUCCESS;
}

API int cuStreamDestroy_v2(StreamHandle stream) {
    DRIVER_CALL(NEEDS_INIT);
    destroy_stream(stream);
    return SUCCESS;
}

API int cuStreamGetCtx(StreamHandle stream, Context **context) {
    DRIVER_CALL(NEEDS_INIT);
    if (is_default_stream(stream) && !current_context()) return INVALID_CONTEXT;
    *context = primary_context(stream_device(stream));
    return SUCCESS;
}

API int cuStreamSynchronize(StreamHandle stream) {
    DRIVER_CALL(needs_of(stream));
    log_sync(__func__);
    return wait_for_stream(stream);
}

// Events

API int cuEventCreate(EventHandle *event, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *event = create_event(flags);
    return SUCCESS;
}

API int cuEventDestroy_v2(EventHandle event) {
    DRIVER_CALL(NEEDS_CONTEXT);
    destroy_event(event);
    return SUCCESS;
}

// CUDA allows both of these, but each loses a time that the caller means to read.
API int cuEventRecord(EventHandle event, StreamHandle stream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    if (is_capturing(stream)) misuse("the stream is capturing");
    if (event_time(event) > now()) misuse("the event's last record has not completed");
    record_event(event, stream);
    return SUCCESS;
}

API int cuEventQuery(EventHandle event) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return query_event(event);
}

API int cuEventSynchronize(EventHandle event) {
    DRIVER_CALL(NEEDS_CONTEXT);
    log_sync(__func__);
    wait_for_event(event);
    return SUCCESS;
}

API int cuEventElapsedTime(float *milliseconds, EventHandle start, EventHandle end) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return elapsed_time(milliseconds, start, end);
}

API int cuEventElapsedTime_v2(float *milliseconds, EventHandle start, EventHandle end) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return elapsed_time(milliseconds, start, end);
}

// Memory. Unlike the runtime's, it is not counted, and its copies take no time.

API int cuMemAlloc_v2(void **address, size_t bytes) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *address = malloc(bytes);
    return *address ? SUCCESS : OUT_OF_MEMORY;
}

API int cuMemcpyHtoD_v2(void *target, const void *source, size_t bytes) {
    DRIVER_CALL(NEEDS_CONTEXT);
    memcpy(target, source, bytes);
    return SUCCESS;
}

API int cuMemcpyDtoH_v2(void *target, const void *source, size_t bytes) {
    DRIVER_CALL(NEEDS_CONTEXT);
    memcpy(target, source, bytes);
    return SUCCESS;
}

// Kernels. A module is empty, and a function is its name.

API int cuModuleLoadData(const void **module) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *module = "module";
    return SUCCESS;
}

API int cuModuleLoadDataEx(const void **module) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *module = "module";
    return SUCCESS;
}

API int cuModuleGetFunction(const char **function, void *, const char *name) {
    DRIVER_CALL(NEEDS_CONTEXT);
    static auto &names = *new std::set<std::string>;
    Lock lock;
    *function = names.insert(name).first->c_str();
    return SUCCESS;
}

// A function named `spin` runs for as many nanoseconds as its first parameter says.
API int cuLaunchKernel(const char *function, int, int, int, int, int, int, int, StreamHandle stream,
                       void **parameters) {
    DRIVER_CALL(NEEDS_CONTEXT);
    Work work = small_kernel(function);
    if (strcmp(function, "spin") == 0) work.duration = *static_cast<uint64_t *>(parameters[0]);
    launch(stream, work);
    return SUCCESS;
}

// Graphs

API int cuThreadExchangeStreamCaptureMode(int *mode) {
    DRIVER_CALL(NEEDS_INIT);
    if (*mode < CAPTURE_GLOBAL || *mode > CAPTURE_RELAXED) return INVALID_VALUE;
    *mode = exchange_capture_mode(CaptureMode(*mode));
    return SUCCESS;
}

API int cuStreamIsCapturing(StreamHandle stream, int *status) {
    DRIVER_CALL(needs_of(stream));
    *status = is_capturing(stream);
    return SUCCESS;
}

API int cuStreamBeginCapture_v2(StreamHandle stream, CaptureMode mode) {
    DRIVER_CALL(needs_of(stream));
    return begin_capture(stream, mode);
}

API int cuStreamEndCapture(StreamHandle stream, Graph **graph) {
    DRIVER_CALL(needs_of(stream));
    return end_capture(stream, graph);
}

API int cuGraphGetNodes(const Graph *graph, void *, size_t *count) {
    DRIVER_CALL(NEEDS_INIT);
    *count = graph->size();
    return SUCCESS;
}

API int cuGraphInstantiateWithFlags(Graph **executable, const Graph *graph) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *executable = new Graph(*graph);
    return SUCCESS;
}

API int cuGraphLaunch(const Graph *executable, StreamHandle stream) {
    DRIVER_CALL(needs_of(stream));
    launch_graph(stream, *executable);
    return SUCCESS;
}
