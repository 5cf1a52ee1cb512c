#include "model/step_times.h"

#include "model/timeline.h"

/* As in agent/analysis/accounting.py: up to this much between two calls is MXNet's own Python. */
#define FRONT_END (200 * MICROSECOND)
#define IDLE_AFTER_REQUEST SECOND
/* An operator whose record was dropped stays pending for ever. */
#define LONGEST_LAG (60 * SECOND)
enum { SHORT_QUEUE = 1024 };

struct queued_step {
    struct queued_step *next;
    struct step_time time; /* `ns` is by Python's clock until it is settled */
    uint32_t serial;
    bool follows_engine;
};

static const uint8_t PART_OF_CALL[] = {[CAT_DISPATCH] = PART_DISPATCH,
                                       [CAT_BLOCKING] = PART_UNEXPLAINED,
                                       [CAT_DATA] = PART_DATA,
                                       [CAT_KVSTORE] = PART_DISPATCH};

static bool is_timed_call(const struct span *span) {
    return is_python_call(span->category) && span->category != CAT_LAYER;
}

static bool has_in_name(uint32_t name, const char *part) {
    return strstr(mxp_text(name), part);
}

static bool copies_in(uint32_t name) {
    return has_in_name(name, "copyfrom") || has_in_name(name, "FromCPU") ||
           has_in_name(name, "SetInput");
}

static void note_gap(struct thread_times *thread, uint64_t end) {
    bool is_longer = elapsed(thread->last_end, end) > elapsed(thread->gap_start, thread->gap_end);
    if (thread->has_just_read == thread->gap_follows_read ? is_longer : thread->has_just_read) {
        thread->gap_start = thread->last_end;
        thread->gap_end = end;
        thread->gap_follows_read = thread->has_just_read;
    }
    thread->is_in_gap = false;
}

void step_times_begin_call(struct timeline *timeline, struct track *track, struct span *call,
                           const struct span *outer) {
    struct thread_times *thread = &track->times;
    if (outer)
        call->within =
            is_timed_call(outer) && outer->within != CAT_DATA ? outer->category : outer->within;
    if (!is_python_call(call->category) || call->within || call->origin.custom) return;
    if (thread->request_start <= timeline->resumed_at) thread->request_start = call->start;
    if (call->category == CAT_LAYER && !outer) thread->model_start = call->start;
    if (thread->is_in_gap) note_gap(thread, call->start);
    if (call->category == CAT_LAYER || !thread->last_end) return;
    uint64_t gap = elapsed(later(thread->last_end, timeline->resumed_at), call->start);
    thread->parts[gap > FRONT_END ? PART_PYTHON : PART_DISPATCH] += (int64_t)gap;
}

static void report_request(struct timeline *timeline, const struct thread_times *thread,
                           enum step_time_kind kind, uint64_t end) {
    struct step_time request = thread->request;
    if (!request.tid) return;
    request.kind = kind;
    request.end = later(request.end, end);
    request.ns = elapsed(thread->request_start, request.end);
    if (thread->request_start > timeline->resumed_at)
        timeline->sink->step_time(timeline->sink, &request);
}

void step_times_end_call(struct timeline *timeline, struct track *track, const struct span *call,
                         bool is_discarded) {
    struct thread_times *thread = &track->times;
    if (!is_python_call(call->category) || call->within == CAT_DATA || call->origin.custom) return;
    if (!call->within) thread->parts[PART_ASLEEP] += (int64_t)call->asleep;
    if (call->category == CAT_LAYER) return;
    uint64_t ns = call->end - call->start;
    bool is_collective = call->category == CAT_KVSTORE && !has_in_name(call->name, "pu");
    enum time_part part = is_collective ? PART_COMMUNICATION : PART_OF_CALL[call->category];
    thread->parts[is_discarded ? PART_PYTHON : part] += (int64_t)ns;
    if (call->within) {
        thread->parts[PART_OF_CALL[call->within]] -= (int64_t)ns;
        return;
    }
    thread->last_end = call->end;
    thread->is_in_gap = thread->request.tid;
    if (timeline->steps.is_threaded) {
        timeline->steps.call_ns += ns;
        coverage_add(&timeline->steps.in_calls, call->start, call->end);
    }
    thread->has_just_read =
        thread->request.tid && call->category == CAT_BLOCKING && !copies_in(call->name);
    if (!thread->has_just_read || thread->has_read) return;
    thread->has_read = true;
    report_request(timeline, thread, REQUEST_SO_FAR, call->end);
}

static void move_time(struct thread_times *thread, enum time_part from, enum time_part to,
                      uint64_t ns) {
    thread->parts[from] -= (int64_t)ns;
    thread->parts[to] += (int64_t)ns;
}

static enum time_part part_of_cause(const struct cause *cause) {
    if (cause->is_traffic || is_communication(cause->name)) return PART_COMMUNICATION;
    bool is_copy = has_in_name(cause->name, "CPU2GPU") || has_in_name(cause->name, "GPU2CPU");
    return is_copy ? PART_COPY : PART_COMPUTE;
}

void step_times_explain(struct track *track, const struct span *wait) {
    struct thread_times *thread = &track->times;
    uint64_t rest = wait->end - wait->start;
    if (wait->origin.custom) return;
    const struct cause *cause;
    for (size_t position = 0; wait->causes && (cause = map_next(wait->causes, &position));) {
        uint64_t ns = earlier(cause->ns, rest);
        rest -= ns;
        if (wait->within != CAT_DATA)
            move_time(thread, PART_UNEXPLAINED, part_of_cause(cause), ns);
        else if (cause->src != wait->origin.src) /* the loader waits behind the model */
            move_time(thread, PART_DATA, PART_COMPUTE, ns);
    }
    if (wait->within == CAT_DATA) return;
    move_time(thread, PART_UNEXPLAINED, PART_DISPATCH, earlier(rest, FRONT_END));
    uint64_t own = earlier(elapsed(FRONT_END, rest), wait->cpu);
    bool is_saving = has_in_name(wait->name, "save") || has_in_name(wait->name, "Save");
    if (is_saving) own = elapsed(FRONT_END, rest);
    move_time(thread, PART_UNEXPLAINED, is_saving ? PART_PYTHON : PART_COPY, own);
}

/* The engine mixes the operators of queued steps. So one that it finishes after Python has left the
 * next gets its own work and the engine's idle time, and the last of them gets what is left. */
static uint64_t finish_of(const struct step_times *times, const struct queued_step *step) {
    const struct step_work *work = &times->work[step->serial % STEP_SLOTS];
    uint64_t finish = work->end;
    if (step->next && step->next->time.end < finish) {
        uint64_t busy = elapsed(times->busy_at_finish, step_times_busy(times));
        uint64_t idle = elapsed(busy, elapsed(times->finish, finish));
        finish =
            earlier(finish, later(times->finish, step->time.end - step->time.ns) + work->ns + idle);
    }
    return later(later(finish, step->time.end), times->finish);
}

static void settle_first(struct timeline *timeline) {
    struct step_times *times = &timeline->steps;
    struct queued_step *step = times->first;
    struct step_time *time = &step->time;
    struct step_work *work = &times->work[step->serial % STEP_SLOTS];
    if (step->follows_engine) {
        uint64_t start = later(times->finish, time->end - time->ns);
        time->end = finish_of(times, step);
        time->ns = time->end - start;
    }
    /* Work that the engine has done for later steps counts for those. */
    uint64_t busy = elapsed(times->busy_at_finish, step_times_busy(times));
    time->busy = earlier(busy, time->ns);
    times->busy_at_finish += step->next ? time->busy : busy;
    times->finish = time->end;
    work->ns = work->end = 0;
    times->first = step->next;
    times->queued--;
    timeline->sink->step_time(timeline->sink, time);
    heap_free(step);
}

/* With far more steps than operators in it, the queue is held up by one that is stuck. */
static bool is_queue_full(const struct timeline *timeline) {
    return timeline->steps.queued >= earlier(timeline->pending + SHORT_QUEUE, STEP_SLOTS / 2);
}

static void settle_finished(struct timeline *timeline) {
    const struct step_times *times = &timeline->steps;
    while (times->first && (is_queue_full(timeline) || !times->first->follows_engine ||
                            !times->work[times->first->serial % STEP_SLOTS].pending))
        settle_first(timeline);
}

static void end_request(struct timeline *timeline, struct thread_times *thread, uint64_t end,
                        uint64_t next_start) {
    report_request(timeline, thread, REQUEST_OVER, end);
    thread->request = (struct step_time){0};
    thread->request_start = next_start;
    thread->gap_start = thread->gap_end = 0;
    thread->is_in_gap = thread->has_read = thread->has_just_read = thread->gap_follows_read = false;
}

static void take_parts(struct step_time *time, struct thread_times *thread) {
    memcpy(time->parts, thread->parts, sizeof thread->parts);
    memset(thread->parts, 0, sizeof thread->parts);
}

void step_times_add_step(struct timeline *timeline, struct track *track, const struct span *step) {
    struct step_times *times = &timeline->steps;
    struct thread_times *thread = &track->times;
    struct step_time time = {.kind = STEP_OVER,
                             .loop = {step->origin.src, step->loop, step->flags & FLAG_INFERENCE},
                             .index = step->extra,
                             .tid = track->tid,
                             .marked_at = step->end,
                             .end = step->end,
                             .ns = step->end - step->start};
    time.enters_loop = !thread->has_steps || step->flags & FLAG_REENTERED ||
                       !is_same_loop(time.loop, thread->loop);
    if (thread->request.tid || !time.loop.is_inference)
        end_request(timeline, thread, thread->gap_start, thread->gap_end);
    if (time.loop.is_inference) thread->request = time;
    if (!thread->request_start) thread->request_start = step->start;
    /* The first of a validation does not have the end of the epoch. */
    if (time.loop.is_inference && thread->has_steps && !thread->loop.is_inference)
        thread->request_start = later(thread->request_start, thread->model_start);
    thread->loop = time.loop;
    thread->has_steps = true;
    take_parts(&time, thread);

    /* An operator does not say which thread queued it. */
    bool is_alone = !times->tid || times->tid == track->tid;
    times->is_threaded |= !is_alone;
    times->tid = track->tid;
    struct queued_step *queued = heap_take(sizeof *queued);
    if (!queued) return;
    *queued = (struct queued_step){NULL, time, step->origin.step,
                                   is_alone && !(times->is_threaded && time.loop.is_inference)};
    *(times->first ? &times->last->next : &times->first) = queued;
    times->last = queued;
    times->queued++;
    settle_finished(timeline);
}

void step_times_end_thread(struct timeline *timeline, struct track *track) {
    struct thread_times *thread = &track->times;
    if (!thread->request.tid) return;
    take_parts(&thread->request, thread);
    end_request(timeline, thread, thread->gap_follows_read ? thread->gap_start : thread->last_end,
                thread->gap_follows_read ? thread->gap_end : 0);
}

void step_times_add_execution(struct step_times *times, const struct span *span) {
    struct step_work *work = &times->work[span->origin.step % STEP_SLOTS];
    work->end = later(work->end, span->end);
    if (span->flags & (FLAG_ASYNC | FLAG_LAUNCH_ONLY)) return;
    bool is_kernel = span->on_device && span->on_device->unit == UNIT_KERNELS;
    work->ns += span->end - span->start;
    /* The busy time goes on from that of the host, since its users take differences. */
    if (is_kernel && !times->on_gpus.count) times->on_gpus.total = times->on_host.total;
    coverage_add(is_kernel ? &times->on_gpus : &times->on_host, span->start, span->end);
}

void step_times_count_pending(struct timeline *timeline, uint32_t step, int change) {
    if (!(timeline->steps.work[step % STEP_SLOTS].pending += (uint64_t)change))
        settle_finished(timeline);
}

void step_times_settle(struct timeline *timeline, bool is_ending) {
    const struct step_times *times = &timeline->steps;
    while (times->first && (is_ending || elapsed(later(times->finish, times->first->time.end),
                                                 timeline->now) > LONGEST_LAG))
        settle_first(timeline);
    settle_finished(timeline);
    for (size_t i = 0; i < timeline->track_count; i++) {
        struct track *track = &timeline->tracks[i];
        bool is_idle = elapsed(track->times.last_end, timeline->now) > IDLE_AFTER_REQUEST;
        if (is_ending || (is_idle && track->times.has_just_read && !track->depth))
            step_times_end_thread(timeline, track);
    }
}

void step_times_clear(struct step_times *times) {
    for (struct queued_step *step; (step = times->first); heap_free(step))
        times->first = step->next;
}
