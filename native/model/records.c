#include "model/records.h"

#include "base/heap.h"
#include "model/gpu_pools.h"
#include "model/operators.h"
#include "model/samples.h"
#include "model/waits.h"

static struct span span_from(const struct record *record, uint32_t tid) {
    return (struct span){.start = record->time,
                         .tid = tid,
                         .name = record->name,
                         .detail = record->detail,
                         .origin = record->origin,
                         .category = record->category,
                         .flags = record->flags};
}

/* nd.array() allocates and then copies. Its line is on the copy's span, so that gets the bytes. */
static void adopt_unclaimed_bytes(struct timeline *timeline, struct track *track,
                                  struct span *span) {
    if (track->unclaimed.src == span->origin.src && track->unclaimed.step == span->origin.step) {
        span->allocated = earlier(track->unclaimed.bytes, timeline->unclaimed_bytes);
        timeline->unclaimed_bytes -= span->allocated;
    }
    track->unclaimed.bytes = 0;
}

static void begin_call(struct timeline *timeline, struct track *track,
                       const struct record *record) {
    if (record->category != CAT_API && !track->name) {
        track->runs_custom_ops = record->category == CAT_CUSTOM;
        track->name = track->runs_custom_ops ? "CustomOp" : "Python";
    }
    if (record->category == CAT_CUSTOM) {
        /* Under NaiveEngine the body runs inside its operator, which then covers it. */
        struct span *outer = track_innermost(track, 1u << CAT_OPERATOR);
        if (outer) outer->flags |= FLAG_ASYNC;
    }
    struct open_span *open = track_push(track, record->id);
    if (!open) return;
    open->call = span_from(record, track->tid);
    step_times_begin_call(timeline, track, &open->call, track->depth > 1 ? &open[-1].call : NULL);
    if (record->category == CAT_API || record->category == CAT_SETUP) return;
    adopt_unclaimed_bytes(timeline, track, &open->call);
    if (record->category == CAT_CUSTOM) {
        slice_begin(timeline, track, record->time);
    } else {
        open->call.asleep = track->asleep;
        if (!track->first_call) track->first_call = record->time;
    }
    track->asleep = 0;
}

static void add_sleep(struct track *track, uint64_t ns) {
    struct span *call = track->depth ? &track->stack[track->depth - 1].call : NULL;
    if (call && is_python_call(call->category)) call->asleep += ns;
    if (call && call->category == CAT_SETUP) track->asleep += ns;
}

static void end_call(struct timeline *timeline, struct track *track, const struct record *record) {
    size_t depth = track->depth;
    while (depth && (track->stack[depth - 1].is_op || track->stack[depth - 1].id != record->id))
        depth = record->id == API_SPAN_ID ? 0 : depth - 1;
    if (!depth--) return;
    struct span *span = &track->stack[depth].call;
    span_end_at(span, record->time);
    track->last_end = span->end;
    span->error = record->detail;
    if (span->category == CAT_BLOCKING) span->cpu = earlier(record->value, span->end - span->start);
    if (is_python_call(span->category))
        track->asleep = record->flags & FLAG_DISCARD ? span->asleep : 0;
    if (span->category == CAT_CUSTOM) slice_end(timeline, track, record->time);
    if (span->category == CAT_LAYER && !depth && span->start > timeline->resumed_at)
        track->is_in_mid_step = false;
    step_times_end_call(timeline, track, span, record->flags & FLAG_DISCARD);
    if (!(record->flags & FLAG_DISCARD) && !waits_keep_call(track, &track->stack[depth])) {
        if (span->category == CAT_BLOCKING) step_times_explain(track, span);
        timeline_finish_span(timeline, track->name, span, false);
    }
    track_unwind(timeline, track, depth);
}

/* When the program asked for what this thread is doing. */
static uint64_t time_asked(const struct track *track, const struct record *record) {
    for (size_t depth = track->depth; depth--;)
        if (track->stack[depth].op) return track->stack[depth].op->span.pushed;
    return record->time;
}

/* A bulk that is over before its push returns is destroyed by the thread that pushed it. */
static void let_go(struct timeline *timeline, const struct track *track,
                   const struct record *record) {
    if (!track->runs_custom_ops && !track->has_just_pushed_bulk)
        graph_note_use(&timeline->graph, record->id, record->time);
}

static void release(struct timeline *timeline, struct track *track, const struct record *record) {
    uint64_t last_use = graph_free_variable(&timeline->graph, record->value);
    memory_free(&timeline->memory, record, last_use ? last_use : time_asked(track, record));
}

static void allocate(struct timeline *timeline, struct track *track, const struct record *record) {
    struct span *span = track_innermost(track, ~(1u << CAT_API | 1u << CAT_SETUP | 1u << CAT_NONE));
    bool in_operator = span && track->stack[track->depth - 1].op;
    const struct origin *owner = in_operator ? &span->origin : &record->origin;
    if (!track->depth && !track->first_call) track->last_unowned_allocation = record->time;
    uint64_t bytes = timeline->memory.is_recorded ? record->value : 0;
    if (span && !(span->flags & FLAG_MARKER)) {
        span->allocated += bytes;
        if (record->detail) span->scratch += bytes;
    } else {
        timeline->unclaimed_bytes += bytes;
        track->unclaimed = (struct unclaimed_bytes){owner->src, owner->step, bytes};
    }
    uint32_t operator_name =
        in_operator && op_is_real(track->stack[track->depth - 1].op) ? span->name : NO_TEXT;
    memory_allocate(&timeline->memory, record, owner, operator_name, time_asked(track, record));
}

static void set_mode(struct timeline *timeline, const struct record *record) {
    if (record->value && !timeline_is_running(timeline)) {
        if (timeline->paused_at)
            timeline->sink->pause(timeline->sink, timeline->paused_at, record->time);
        timeline->resumed_at = record->time;
        timeline->paused_at = 0;
    } else if (!record->value && !timeline->paused_at) {
        timeline->paused_at = record->id ? earlier(record->id, record->time) : record->time;
        timeline->process.sampled_at = 0;
        samples_end_all(timeline, timeline->paused_at);
    }
    memory_set_recorded(&timeline->memory, record->value & MODE_MEMORY, record->time);
}

/* A window begins at any moment, and the rest of a step would pass for a fast one. A request is
 * whole with its model's call, while training has also the time since the step before. */
static bool is_cut_by_window(const struct timeline *timeline, const struct track *track,
                             const struct record *record) {
    if (!timeline->is_window || record->value >= timeline->resumed_at) return false;
    return track->is_in_mid_step || (record->value && !(record->flags & FLAG_INFERENCE));
}

static void add_step(struct timeline *timeline, struct track *track, const struct record *record) {
    if (is_cut_by_window(timeline, track, record)) {
        timeline->unclaimed_bytes = 0;
        return;
    }
    struct span span = span_from(record, 0);
    uint64_t start = record->value ? record->value : track->first_call;
    span.start = start ? earlier(later(start, timeline->resumed_at), record->time) : record->time;
    span.end = record->time;
    span.category = CAT_STEP;
    span.name = category_text(CAT_STEP, 0);
    span.extra = (uint32_t)record->id;
    span.thread = track->tid;
    span.loop = record->name;
    span.model = record->detail;
    span.allocated = timeline->unclaimed_bytes;
    timeline->unclaimed_bytes = 0;
    memory_mark_end(&timeline->memory, record->time, NO_TEXT);
    span.tid = lane_take(&timeline->lanes, LANE_STEPS, span.start);
    lane_release(&timeline->lanes, span.tid, span.end);
    timeline_finish_span(timeline, NULL, &span, false);
    step_times_add_step(timeline, track, &span);
}

static void add_past_span(struct timeline *timeline, struct track *track,
                          const struct record *record) {
    struct span span = span_from(record, track->tid);
    span.start = earlier(record->id, record->time);
    if (timeline->is_window) span.start = later(span.start, timeline->resumed_at);
    span_end_at(&span, earlier(record->value, record->time));
    if (!track->name) track->name = "Python";
    timeline_finish_span(timeline, track->name, &span, false);
}

static void begin_task(struct timeline *timeline, const struct record *record) {
    struct span *span = timeline->tasks.count < LANES_OF_A_KIND
                            ? map_obtain(&timeline->tasks, record->id, sizeof *span)
                            : NULL;
    enum lane_kind kind = record->category == CAT_TEST ? LANE_TESTS : LANE_TASKS;
    if (span)
        *span = span_from(record, lane_take(&timeline->lanes, kind, record->time));
    else
        timeline->dropped++;
}

static void end_task(struct timeline *timeline, const struct record *record) {
    struct span *span = map_remove(&timeline->tasks, record->id);
    if (!span) return;
    span_end_at(span, record->time);
    if (span->category == CAT_TEST) memory_mark_end(&timeline->memory, span->end, span->name);
    lane_release(&timeline->lanes, span->tid, span->end);
    timeline_finish_span(timeline, NULL, span, false);
    heap_free(span);
}

static void add_counter(struct timeline *timeline, const struct record *record) {
    if (!timeline->is_window)
        totals_add_sample(&timeline->totals, record->detail, record->name, (int64_t)record->value);
    struct counter counter = {record->detail, record->name, text_fixed("value")};
    timeline->sink->counter(timeline->sink, &counter, record->time, (int64_t)record->value);
}

/* oneDNN reports a duration once the primitive is over, by a clock of its own. */
static void add_primitive(struct timeline *timeline, struct track *track,
                          const struct record *record) {
    const struct span *outer = track_innermost(track, ~(1u << CAT_NONE));
    struct span span = span_from(record, track->tid);
    uint64_t earliest = later(track->last_end, outer ? outer->start + 1 : 0);
    span.category = CAT_ONEDNN;
    span.extra = (uint32_t)record->id;
    span.end = track->last_end = record->time;
    span.start = earlier(later(span.end - earlier(record->value, span.end), earliest), span.end);
    if (outer) span.origin = outer->origin;
    timeline_finish_span(timeline, track->name, &span, false);
}

static void add_foreign_span(struct timeline *timeline, const struct record *record) {
    struct span span = span_from(record, record->detail);
    span.start = record->id;
    span_end_at(&span, record->value);
    span.detail = 0;
    if (!span.tid) {
        span.flags |= FLAG_ASYNC;
        span.tid = lane_take(&timeline->lanes, LANE_ASYNC, span.start);
        lane_release(&timeline->lanes, span.tid, span.end);
    }
    timeline_finish_span(timeline, NULL, &span, false);
}

/* The ends of the thread's open spans will never come, or may have been lost. */
static void abandon_open_spans(struct timeline *timeline, struct track *track, uint64_t now) {
    while (track->depth) {
        struct op *op = track->stack[track->depth - 1].op;
        track_unwind(timeline, track, track->depth - 1);
        if (op) operator_lost(timeline, op);
    }
    slice_end(timeline, track, now);
    if (track->wait.start) wait_close(timeline, track);
}

static void resume_after_gap(struct timeline *timeline, struct track *track, uint64_t now) {
    abandon_open_spans(timeline, track, now);
    timeline->memory.lost_records_at = now;
    timeline->gap = (struct gap){.time = now};
}

static void begin_thread(struct timeline *timeline, struct track *track, uint32_t tid) {
    abandon_open_spans(timeline, track, timeline->now);
    step_times_end_thread(timeline, track);
    *track = (struct track){.tid = tid, .stack = track->stack, .capacity = track->capacity};
    if (tid == timeline->pid) track->name = "main";
}

void records_apply(void *context, size_t ring_number, const struct record *record,
                   const uint64_t *payload) {
    struct timeline *timeline = context;
    struct track *track = &timeline->tracks[ring_number];
    if (ring_number >= timeline->track_count) timeline->track_count = ring_number + 1;
    if (record->kind != REC_FREE && record->kind != REC_POOL && record->kind != REC_DELETE)
        track->has_just_pushed_bulk = record->kind == REC_PUSH && record->flags & FLAG_BULK;
    /* While nothing is recorded the file stays still, so that the program can read it. */
    bool is_memory = record->kind == REC_ALLOC || record->kind == REC_FREE ||
                     record->kind == REC_DROP || record->kind == REC_DELETE ||
                     record->kind == REC_POOL;
    if (record->kind != REC_POOL && record->kind != REC_OUT_OF_MEMORY) track->bytes_given_back = 0;
    /* These come from an idle program too. */
    if (record->kind != REC_SAMPLE && record->kind != REC_GAUGE &&
        record->kind != REC_DEVICE_PROGRESS) {
        if (timeline->memory.is_recorded || !is_memory) timeline->has_changed = true;
        timeline->process.active_at = record->time;
    }
    switch ((enum record_kind)record->kind) {
        // clang-format off
    case REC_THREAD: begin_thread(timeline, track, (uint32_t)record->id); break;
    case REC_GAP: resume_after_gap(timeline, track, record->time); break;
    case REC_MODE: set_mode(timeline, record); break;
    case REC_BEGIN: begin_call(timeline, track, record); break;
    case REC_END: end_call(timeline, track, record); break;
    case REC_ASLEEP: add_sleep(track, record->value); break;
    case REC_SPAN: add_past_span(timeline, track, record); break;
    case REC_SWITCH: track_switch_greenlet(timeline, track, record); break;
    case REC_PUSH: operator_pushed(timeline, track, record, payload); break;
    case REC_RUN: operator_runs(timeline, track, record); break;
    case REC_STARTED: operator_starts(track, record); break;
    case REC_NODE_BEGIN: operator_node_begins(timeline, track, record, payload); break;
    case REC_NODE_END: operator_node_ends(timeline, track, record); break;
    case REC_RETURN: operator_returns(timeline, track, record); break;
    case REC_DONE: operator_done(timeline, track, record); break;
    case REC_PREPARED: operator_prepared(timeline, track, record); break;
    case REC_DEVICE: operator_leaves_device(timeline, record, payload); break;
    case REC_DEVICE_PROGRESS: waits_explain_late(timeline, record->value); break;
    case REC_SKIP: operator_skipped(timeline, record); break;
    case REC_SCRATCH: map_put(&timeline->graph.scratch, record->id, timeline); break;
    case REC_WAIT_BEGIN: wait_begin(timeline, track, record); break;
    case REC_WAIT_END: wait_end(timeline, track, record->time); break;
    case REC_ALLOC: allocate(timeline, track, record); break;
    case REC_FREE: release(timeline, track, record); break;
    case REC_DROP:
    case REC_DELETE: let_go(timeline, track, record); break;
    case REC_OUT_OF_MEMORY: gpu_runs_out_of_memory(timeline, track, record, *payload); break;
    case REC_TASK_BEGIN: begin_task(timeline, record); break;
    case REC_TASK_END: end_task(timeline, record); break;
    case REC_STEP: add_step(timeline, track, record); break;
    case REC_COUNTER: add_counter(timeline, record); break;
    case REC_PRIMITIVE: add_primitive(timeline, track, record); break;
    case REC_SAMPLE: samples_add(timeline, record); break;
    case REC_FOREIGN: add_foreign_span(timeline, record); break;
    case REC_MARKER: timeline->sink->marker(timeline->sink, record, track->tid); break;
        // clang-format on
    case REC_POOL:
        if (record->device)
            gpu_pool_changes(timeline, track, record);
        else
            process_change_pool(&timeline->process, record->id, record->value);
        break;
    case REC_GAUGE:
        if (timeline_is_running(timeline) && record->id >= timeline->resumed_at)
            process_set_gauge(&timeline->process, timeline->sink, record->detail, record->id,
                              record->value);
        break;
    case REC_PROCESS:
        process_add_sample(&timeline->process, timeline->sink, record->time, record->id,
                           record->value);
        break;
    }
    if (timeline->open_waits) waits_limit_history(timeline);
}
