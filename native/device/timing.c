#include "device/timing.h"

#include "base/clock.h"
#include "device/driver.h"
#include "device/resolver.h"
#include "device/streams.h"

#define LONGEST_RECORDING (40 * MICROSECOND)

bool timing_may_miss_launches;
static _Thread_local struct stream *this_stream;

/* Runs `use` in the stream's context. A thread that serves several GPUs may have another. */
static bool with_driver(struct stream *stream, struct mark *mark,
                        bool (*use)(struct stream *, struct mark *)) {
    if (!driver_enter()) return false;
    void *context = NULL;
    bool result = DRIVER(cuCtxGetCurrent, &context);
    bool switches = result && context != stream->context;
    result = result && (!switches || DRIVER(cuCtxSetCurrent, stream->context)) && use(stream, mark);
    if (switches) DRIVER(cuCtxSetCurrent, context);
    driver_leave();
    return result;
}

static bool is_capturing(struct stream *stream, struct mark *unused) {
    (void)unused;
    int status = 0;
    return !DRIVER(cuStreamIsCapturing, stream->worker.handle, &status) || status;
}

bool timing_is_capturing(void) {
    return this_stream && with_driver(this_stream, NULL, is_capturing);
}

/* An event that is recorded during a capture would become part of the program's graph. */
static bool record_event(struct stream *stream, struct mark *mark) {
    if (is_capturing(stream, NULL) || !(mark->event || DRIVER(cuEventCreate, &mark->event, 0)))
        return false;
    uint64_t now = clock_now();
    if (!DRIVER(cuEventRecord, mark->event, stream->worker.handle)) return false;
    mark->recorded = now;
    if (mark->since) return true;
    /* A thread that lost its core just now must not make a tiny kernel long. */
    now = clock_now();
    mark->since = elapsed(mark->launched, now) > LONGEST_RECORDING ? now : mark->launched;
    return true;
}

/* Where no launch was seen, one may still have been made, as by a library of the user's. */
static void describe_piece(const struct stream *stream, struct mark *mark) {
    *mark = (struct mark){
        .event = mark->event,
        .launched = stream->worker.launched ? stream->worker.launched : stream->worker.began,
        .since = stream->worker.launched ? stream->worker.since : stream->worker.began,
        .ticket = stream->worker.ticket,
        .bytes = stream->worker.bytes,
        .unit = stream->worker.unit,
        .saw_launch = stream->worker.launched,
    };
}

static void forget_piece(struct stream *stream) {
    stream->worker.began = stream->worker.launched = stream->worker.bytes = 0;
    stream->worker.unit = UNIT_KERNELS;
}

/* Where it fails, the piece goes on until the next mark. */
static bool add_mark(struct stream *stream) {
    struct mark *mark = stream_take_mark(stream);
    if (!mark) return false;
    describe_piece(stream, mark);
    if (!with_driver(stream, mark, record_event)) {
        marks_add(&stream->worker.spare, mark);
        return false;
    }
    stream_publish(stream, mark);
    forget_piece(stream);
    return true;
}

/* An operator in a bulk begins with the mark of the one before it. */
static struct timing_scope enter(struct stream *stream, bool needs_mark) {
    struct timing_scope scope = {stream, this_stream};
    forget_piece(stream);
    stream->worker.ticket = 0;
    if (needs_mark && !add_mark(stream)) return (struct timing_scope){0};
    if (!stream->worker.last_mark) stream->worker.last_mark = stream_take_mark(stream);
    if (stream->worker.last_mark)
        stream->worker.ticket = ticket_make(stream->gpu, stream->number, ++stream->worker.tickets);
    stream->worker.began = clock_now();
    this_stream = stream;
    return scope;
}

struct timing_scope timing_enter(unsigned gpu, void *handle) {
    if (this_stream && this_stream->worker.handle == handle) return enter(this_stream, false);
    if (!resolver_start() || !driver_enter()) return (struct timing_scope){0};
    struct stream *stream = stream_of_thread(gpu, handle);
    driver_leave();
    if (!stream) return (struct timing_scope){0};
    stream->worker.handle = handle;
    return enter(stream, true);
}

struct timing_scope timing_enter_inner(void) {
    return this_stream ? enter(this_stream, false) : (struct timing_scope){0};
}

uint64_t timing_ticket(const struct timing_scope *scope) {
    return scope->stream ? scope->stream->worker.ticket : 0;
}

void timing_leave(struct timing_scope *scope, bool is_complete) {
    struct stream *stream = scope->stream;
    if (!stream) return;
    if (stream->worker.ticket && is_complete) {
        struct mark *mark = stream->worker.last_mark;
        describe_piece(stream, mark);
        mark->is_last = true;
        mark->has_failed = mark->launched && !with_driver(stream, mark, record_event);
        stream->worker.last_mark = NULL;
        stream_publish(stream, mark);
    }
    stream->worker.ticket = 0;
    this_stream = scope->outer;
    scope->stream = NULL;
}

/* Each launch is a piece of its own. So the host's time between two is not taken for the device's,
 * nor is another stream's kernel that comes between them. */
void timing_launched(uint64_t since, enum device_unit unit, uint64_t bytes) {
    struct stream *stream = this_stream;
    if (!stream || !stream->worker.ticket) return;
    stream->worker.launched = since ? since : clock_now();
    stream->worker.since = since;
    stream->worker.unit = unit;
    stream->worker.bytes += bytes;
    if (add_mark(stream) && timing_may_miss_launches && unit == UNIT_KERNELS)
        stream->worker.began = clock_now();
}

/* After the wait, a mark would also time the thread's waking up. */
void timing_synchronize(const void *handle) {
    struct stream *stream = this_stream;
    if (stream && stream->worker.ticket && stream->worker.handle == handle &&
        (stream->worker.launched || stream->worker.began))
        add_mark(stream);
}

struct timing_pause timing_pause(void) {
    struct stream *stream = this_stream;
    this_stream = NULL;
    return (struct timing_pause){stream, clock_now()};
}

void timing_resume(struct timing_pause pause, bool used_device) {
    struct stream *stream = this_stream = pause.stream;
    if (!stream || !stream->worker.ticket) return;
    uint64_t ticket = stream->worker.ticket;
    forget_piece(stream);
    if (used_device) {
        stream->worker.ticket = 0;
        stream->worker.launched = stream->worker.since = pause.start;
        add_mark(stream);
        stream->worker.ticket = ticket;
    }
    stream->worker.began = clock_now();
}
