#include "events.h"

#include <map>

#include "clock.h"
#include "contexts.h"
#include "settings.h"

struct Event {
    int device;
    bool has_timing;
    int64_t time = 0;
};

static auto &events = *new std::map<EventHandle, Event>;
static EventHandle last_event = 0xe000000000;

EventHandle create_event(unsigned flags) {
    constexpr unsigned DISABLE_TIMING = 2;
    Lock lock;
    last_event += 16;
    events[last_event] = {current_device(), !(flags & DISABLE_TIMING)};
    return last_event;
}

static Event &find_event(EventHandle handle) {
    auto found = events.find(handle);
    if (found == events.end()) misuse("the event was never created, or is destroyed");
    return found->second;
}

void destroy_event(EventHandle handle) {
    Lock lock;
    find_event(handle);
    events.erase(handle);
}

void record_event(EventHandle handle, StreamHandle stream) {
    constexpr int64_t LATENCY_NS = 2000;
    Lock lock;
    Event &event = find_event(handle);
    if (event.device != stream_device(stream)) misuse("the stream is of another context");
    event.time = is_capturing(stream) ? 0 : hold_stream(stream, now() + LATENCY_NS);
}

int64_t event_time(EventHandle handle) {
    Lock lock;
    return find_event(handle).time;
}

static void check_no_capture() {
    if (would_break_capture()) misuse("a capture is running, and the thread's mode is not relaxed");
}

Status query_event(EventHandle handle) {
    check_no_capture();
    return event_time(handle) <= now() ? SUCCESS : NOT_READY;
}

void wait_for_event(EventHandle handle) {
    check_no_capture();
    sleep_until(event_time(handle));
}

Status elapsed_time(float *milliseconds, EventHandle start, EventHandle end) {
    Lock lock;
    const Event &first = find_event(start), &second = find_event(end);
    if (first.device != second.device) misuse("the events are of different contexts");
    if (!first.has_timing || !second.has_timing) misuse("an event has timing disabled");
    if (!first.time || !second.time) misuse("an event was never recorded");
    if (query_event(start) || query_event(end)) return NOT_READY;
    *milliseconds = (second.time - first.time) * settings().event_clock_rate / 1e6;
    return SUCCESS;
}
