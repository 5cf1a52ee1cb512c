#include "device/resolver.h"

#include <stdlib.h>

#include "base/threads.h"
#include "device/driver.h"
#include "device/gpu_clock.h"
#include "device/turns.h"
#include "record/rings.h"

#define BUSY_PERIOD (20 * MILLISECOND)
#define IDLE_PERIOD (100 * MILLISECOND)
#define CATCH_UP_TIMEOUT (500 * MILLISECOND)
/* All that a piece keeps of the time in which an earlier one was at work around it. */
#define TIME_BESIDE_ANOTHER ((int64_t)(20 * MICROSECOND))

static struct gpu {
    struct gpu_clock clock;
    struct turns turns[DEVICE_UNITS];
    struct stream *streams[STREAMS_OF_GPU];
    struct mark_list used[STREAMS_OF_GPU];
    size_t stream_count;
    int64_t latest; /* of the marks that were read */
} *gpus[MAX_GPUS];

static struct wakeup wakeup;
static _Atomic uint64_t asked, served;
static atomic_bool is_needed, is_running;

static void read_marks(struct gpu *gpu, struct stream *stream, bool has_driver) {
    stream_exchange(stream, &gpu->used[stream->number]);
    for (struct mark *mark; (mark = stream->resolver.unread.first);) {
        enum reading reading = !mark->recorded ? READ_DONE
                               : has_driver    ? gpu_clock_read(&gpu->clock, mark)
                                               : READ_FAILED;
        if (reading == READ_NOT_YET) return;
        if (reading == READ_FAILED) {
            mark->has_failed = true;
            mark->recorded = has_driver = 0;
        }
        if (mark->recorded && mark->time > gpu->latest) gpu->latest = mark->time;
        marks_add(&stream->resolver.read, marks_take(&stream->resolver.unread));
    }
}

static int64_t start_of_piece(const struct gpu *gpu, const struct stream *stream,
                              const struct mark *mark) {
    int64_t since = (int64_t)mark->since - gpu->clock.offset;
    return since > stream->resolver.time ? since : stream->resolver.time;
}

/* A small kernel waits until a large one has no more blocks to start, and may then end first.
 * A piece in which no launch was seen may be the host's work alone, and so takes from no kernel. */
static bool is_inside_earlier_piece(const struct gpu *gpu, const struct mark *mark, int64_t start) {
    for (size_t i = 0; i < gpu->stream_count; i++) {
        const struct stream *other = gpu->streams[i];
        const struct mark *open = other->resolver.read.first;
        if (!open) open = other->resolver.unread.first;
        if (open && open->recorded && open->launched && open->launched < mark->launched &&
            open->unit == mark->unit && (open->saw_launch || !mark->saw_launch) &&
            start_of_piece(gpu, other, open) <= start)
            return true;
    }
    return false;
}

static void add_piece(struct gpu *gpu, struct stream *stream, const struct mark *mark) {
    int64_t start = start_of_piece(gpu, stream, mark), end = mark->time, from = start;
    if (end - start > TIME_BESIDE_ANOTHER && is_inside_earlier_piece(gpu, mark, start))
        from = end - TIME_BESIDE_ANOTHER;
    int64_t own = turns_claim(&gpu->turns[mark->unit], from, end);
    if (!mark->ticket) return;
    struct device_time *sum = &stream->resolver.sum;
    if (!stream->resolver.first_launch) {
        stream->resolver.first_launch = mark->launched;
        sum->unit = mark->unit;
    }
    if (sum->unit != mark->unit) sum->unit = UNIT_KERNELS;
    stream->resolver.own += (uint64_t)own;
    sum->overlapped += (uint64_t)(end > start ? end - start - own : 0);
    sum->bytes += mark->bytes;
    sum->end = (uint64_t)(end + gpu->clock.offset);
}

/* Its pieces are joined into one span. The clocks' offset moves a little, which must not make
 * spans overlap or come before their launch. */
static void answer(struct stream *stream) {
    struct device_time time = {0};
    if (!stream->resolver.has_failed) {
        uint64_t earliest = later(stream->resolver.last_end, stream->resolver.first_launch);
        time = stream->resolver.sum;
        time.end = stream->resolver.last_end = later(time.end, earliest + stream->resolver.own);
        time.start = time.end - stream->resolver.own;
    }
    uint64_t words[sizeof time / sizeof(uint64_t)];
    memcpy(words, &time, sizeof time);
    rings_emit(&(struct record){.kind = REC_DEVICE,
                                .words = sizeof words / sizeof *words,
                                .id = stream->resolver.ticket},
               words);
}

static void use_mark(struct gpu *gpu, struct stream *stream) {
    struct mark *mark = marks_take(&stream->resolver.read);
    if (mark->ticket && mark->ticket != stream->resolver.ticket) {
        stream->resolver.ticket = mark->ticket;
        stream->resolver.sum = (struct device_time){0};
        stream->resolver.own = stream->resolver.first_launch = 0;
        stream->resolver.has_failed = false;
    }
    stream->resolver.has_failed |= mark->has_failed;
    if (mark->recorded && mark->launched) add_piece(gpu, stream, mark);
    if (mark->recorded) stream->resolver.time = mark->time;
    if (mark->is_last) answer(stream);
    marks_add(&gpu->used[stream->number], mark);
}

/* The stream whose next mark the device reached first, by `limit`. */
static struct stream *next_stream(const struct gpu *gpu, int64_t limit) {
    struct stream *next = NULL;
    for (size_t i = 0; i < gpu->stream_count; i++) {
        const struct mark *mark = gpu->streams[i]->resolver.read.first;
        if (mark && !mark->recorded) return gpu->streams[i];
        if (!mark || mark->time > limit) continue;
        next = gpu->streams[i];
        limit = mark->time;
    }
    return next;
}

static bool has_marks(const struct gpu *gpu) {
    for (size_t i = 0; i < gpu->stream_count; i++) {
        struct stream *stream = gpu->streams[i];
        stream_exchange(stream, &(struct mark_list){0});
        if (stream->resolver.unread.first || stream->resolver.read.first) return true;
    }
    return false;
}

/* Marks are used in the device's order. While one stream is read the others move on, so all are
 * read a second time: then none lacks a mark up to the latest of the first reading. */
static void resolve(struct gpu *gpu) {
    bool has_entered = driver_enter();
    int mode = CUDA_CAPTURE_RELAXED; /* or a query would spoil a capture on another thread */
    bool has_driver = has_entered && DRIVER(cuCtxSetCurrent, gpu->streams[0]->context) &&
                      DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    int64_t limit = 0;
    for (int reading = 0; reading < 2; reading++) {
        limit = gpu->latest;
        for (size_t i = 0; i < gpu->stream_count; i++) read_marks(gpu, gpu->streams[i], has_driver);
    }
    if (has_entered) driver_leave();
    for (struct stream *stream; (stream = next_stream(gpu, limit));) use_mark(gpu, stream);
}

static void adopt_new_streams(void) {
    static size_t adopted;
    for (; adopted < stream_count; adopted++) {
        struct stream *stream = streams[adopted];
        struct gpu **gpu = &gpus[stream->gpu];
        if (!*gpu && !(*gpu = calloc(1, sizeof **gpu))) return;
        (*gpu)->streams[(*gpu)->stream_count++] = stream;
    }
}

static void run(void) {
    for (bool is_busy = true;;) {
        wakeup_wait(&wakeup, is_busy ? BUSY_PERIOD : IDLE_PERIOD);
        uint64_t request = asked, now = clock_now();
        adopt_new_streams();
        is_busy = false;
        for (size_t i = 0; i < MAX_GPUS; i++) {
            if (!gpus[i] || !has_marks(gpus[i])) continue;
            resolve(gpus[i]);
            is_busy = true;
        }
        rings_emit(&(struct record){.kind = REC_DEVICE_PROGRESS, .value = now}, NULL);
        served = request;
    }
}

void resolver_catch_up(void) {
    static _Atomic uint64_t abandoned; /* a driver that hangs is waited for once */
    if (!is_running || served < abandoned) return;
    uint64_t request = ++asked, deadline = clock_now() + CATCH_UP_TIMEOUT;
    wakeup_send(&wakeup);
    while (served < request && clock_now() < deadline) clock_sleep(50 * MICROSECOND);
    abandoned = request;
}

/* CUDA is in use by now, so this was registered after its own teardown, and runs before it. */
static void finish(void) {
    resolver_catch_up();
    driver_close();
}

/* A child cannot use CUDA once its parent has. */
static void stop_in_child(void) {
    is_running = false;
    if (is_needed) driver_abandon();
}

/* Not on a worker: a fork waits for MXNet's workers, and older glibcs hold this lock meanwhile. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, stop_in_child);
}

static void start(void) {
    static const struct thread thread = {"mxprof-gpu", run};
    is_needed = true;
    if (!driver_open()) return;
    is_running = !atexit(finish) && thread_start_permanent(&thread);
    if (!is_running) driver_give_up("no thread could be started to read the GPU's events");
}

bool resolver_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return is_running;
}

bool resolver_is_needed(void) {
    return atomic_load_explicit(&is_needed, memory_order_relaxed);
}
