#include "model/operators.h"

#include "base/heap.h"
#include "model/waits.h"

#define LOST_AFTER (10 * SECOND)

/* Inside a CustomOp's body, MXNet names an operator "MyOp::name". */
static void name_operator(struct span *span, uint32_t name) {
    span->name = name;
    span->category = span->flags & FLAG_BULK ? CAT_BULK : CAT_OPERATOR;
    if (!span->origin.custom || span->flags & (FLAG_BULK | FLAG_MARKER)) return;
    struct buffer text = {0};
    buffer_add(&text, mxp_text(span->origin.custom), mxp_text_length(span->origin.custom));
    buffer_add_text(&text, "::");
    buffer_add_text(&text, mxp_text(name));
    span->name = mxp_intern(TEXT_OPERATOR, text.bytes, text.length);
    span->category = CAT_CUSTOM;
    buffer_free(&text);
}

static void count_pending(struct timeline *timeline, const struct op *op, int change) {
    struct costs *costs =
        op_is_real(op) ? costs_of(&timeline->memory.tests, op->span.origin.test) : NULL;
    if (op_is_real(op)) timeline->pending += (uint64_t)change;
    if (op_is_real(op)) step_times_count_pending(timeline, op->span.origin.step, change);
    if (costs) costs->pending_operators += (uint64_t)change;
}

void operator_pushed(struct timeline *timeline, struct track *track, const struct record *record,
                     const uint64_t *payload) {
    struct op *op = graph_add(&timeline->graph, record->id);
    if (!op) return;
    op->span = (struct span){.extra = record->device,
                             .origin = record->origin,
                             .flags = record->flags,
                             .pushed = record->time};
    name_operator(&op->span, record->name);
    count_pending(timeline, op, 1);
    if (record->flags & FLAG_BULK) {
        op->span.origin = (struct origin){.step = record->origin.step};
        op->span.flags = FLAG_BULK;
        return;
    }

    size_t variables = record->count + record->value;
    graph_link(&timeline->graph, op, payload, record->count, payload + record->count,
               record->value);
    op_set_signature(&timeline->graph, op, payload + variables, record->words - variables);
    const struct span *call =
        track_innermost(track, 1u << CAT_DISPATCH | 1u << CAT_BLOCKING | 1u << CAT_KVSTORE);
    if (call) {
        op->span.flow_start = call->start;
        op->span.flow_tid = call->tid;
        op->is_of_kvstore = call->category == CAT_KVSTORE;
    }
    op->queued_by = track->slice;
    if (record->flags & FLAG_MARKER) {
        if (!op->queued_by) op->queued_by = track->last_slice;
        if (track->wait.start) track->wait.last = op->id;
    }
}

static bool is_on_gpu(const struct op *op) {
    return op->span.extra >> DEVICE_TYPE_SHIFT == DEVICE_GPU;
}

static struct op *top_op(const struct track *track) {
    return track->depth ? track->stack[track->depth - 1].op : NULL;
}

static void start(struct track *track, struct op *op, uint64_t now) {
    struct op *outer = top_op(track);
    if (outer && outer->span.flags & (FLAG_BULK | FLAG_SEGMENT) && op_is_real(op))
        outer->has_nodes = true;
    op->span.start = op->work_start = now;
    op->span.tid = track->tid;
    if (!track->name) track->name = "engine";
    struct open_span *open = track_push(track, op->id);
    if (!open) return;
    open->is_op = true;
    open->op = op;
    op->track = track;
}

void operator_runs(struct timeline *timeline, struct track *track, const struct record *record) {
    struct op *op = graph_get(&timeline->graph, record->id);
    if (!op || op->span.start) return;
    struct held *held = &timeline->memory.held;
    if (track->last_unowned_allocation > timeline->resumed_at)
        held->unordered_until = later(held->unordered_until, track->last_unowned_allocation);
    track->last_unowned_allocation = 0;
    struct op *outer = top_op(track);
    if (outer && outer->span.flags & FLAG_BULK) {
        op->bulk = op->container = outer->id;
        /* A GPU may still be at it when a wait begins. */
        if (timeline->open_waits || is_on_gpu(op)) id_list_add(&outer->needs, op->id);
    }
    start(track, op, record->time);
    if (op->span.flags & FLAG_BULK) return;
    op->after_on_worker = track->last_run;
    track->last_run = op->id;
}

void operator_starts(struct track *track, const struct record *record) {
    struct op *op = top_op(track);
    if (op && op->id == record->id) op->span.start = op->work_start = record->time;
}

void operator_prepared(struct timeline *timeline, struct track *track,
                       const struct record *record) {
    struct op *op = top_op(track);
    struct span span = {.start = earlier(record->id, record->time),
                        .end = record->time,
                        .tid = track->tid,
                        .name = record->name,
                        .origin = record->origin,
                        .category = CAT_PREPARATION};
    if (op) {
        span.origin = op->span.origin;
        span.detail = op->span.name;
        span.extra = op->span.extra;
        span.signature = op->span.signature;
    }
    timeline_finish_span(timeline, track->name, &span, false);
    if (!op || !(op->preparation || (op->preparation = heap_take(sizeof *op->preparation)))) return;
    struct preparation *all = op->preparation;
    *all = (struct preparation){all->start ? all->start : span.start, span.end,
                                all->ns + (span.end - span.start), span.name};
}

/* A node takes its segment's place in the graph, and the segment then follows the node. */
void operator_node_begins(struct timeline *timeline, struct track *track,
                          const struct record *record, const uint64_t *payload) {
    struct op *segment = top_op(track), *node = segment;
    if (!segment || segment->id != record->id) return;
    if (segment->span.flags & FLAG_SEGMENT) {
        if (!(node = graph_add(&timeline->graph, 0))) return;
        node->span = segment->span;
        node->span.allocated = node->span.scratch = 0;
        node->span.signature = NULL;
        node->span.flags &= (uint16_t)~FLAG_SEGMENT;
        name_operator(&node->span, record->name);
        node->queued_by = segment->queued_by;
        node->needs = segment->needs;
        node->after_on_worker = segment->after_on_worker;
        segment->needs = (struct id_list){0};
        id_list_add(&segment->needs, node->id);
        segment->after_on_worker = node->id;
        count_pending(timeline, node, 1);
        start(track, node, record->time);
    }
    if (record->origin.layer) node->span.origin.layer = record->origin.layer;
    op_set_signature(&timeline->graph, node, payload, record->words);
}

static void show(struct timeline *timeline, const char *thread_name, const struct op *op,
                 const struct device_time *on_device) {
    struct span shown;
    if (!op_is_shown(op, &shown)) return;
    shown.on_device = on_device;
    timeline_finish_span(timeline, thread_name, &shown, shown.category != CAT_BULK);
}

static void retire(struct timeline *timeline, struct op *op) {
    op->is_launched = false;
    if (op_is_real(op)) waits_note_finished(timeline, op);
    count_pending(timeline, op, -1);
    graph_finish(&timeline->graph, op, timeline->open_waits);
}

static bool is_untimed_on_gpu(const struct op *op) {
    return is_on_gpu(op) && op_is_real(op) && !op->has_nodes && !(op->span.flags & FLAG_ASYNC) &&
           !op->span.error;
}

/* Its worker is done with it. One with a ticket ends only when the GPU's times come. */
static void finish(struct timeline *timeline, struct track *track, struct op *op,
                   const struct record *record) {
    span_end_at(&op->span, record->time);
    op->span.error = record->detail;
    op->span.observed = (uint8_t)record->count;
    if (!op->released) op->released = op->span.end;
    if (record->value && op_is_real(op) && !op->has_nodes && !(op->span.flags & FLAG_ASYNC) &&
        map_put(&timeline->launched, record->value, op)) {
        struct op *container = graph_get(&timeline->graph, op->container);
        if (container) container->nodes_on_device++;
        op->is_launched = true;
        return;
    }
    if (is_untimed_on_gpu(op)) op->span.flags |= FLAG_LAUNCH_ONLY;
    show(timeline, track->name, op, NULL);
    op->is_launched = op->nodes_on_device;
    if (!op->is_launched) retire(timeline, op);
}

static void move_to_device(struct timeline *timeline, struct op *op, uint32_t stream,
                           const struct device_time *time) {
    uint64_t *last = &timeline->last_on_unit[stream / STREAMS_OF_GPU][time->unit];
    op->span.start = op->work_start = earlier(time->start, time->end);
    op->span.end = op->released = time->end;
    op->span.tid = FIRST_STREAM_TID + stream;
    lane_release(&timeline->lanes, op->span.tid, time->end);
    op->after_on_worker = *last;
    *last = op->id;
    if (time->unit == UNIT_TO_PEER || (time->unit != UNIT_KERNELS && op->is_of_kvstore))
        op->span.flags |= FLAG_TRAFFIC;
}

static void answer(struct timeline *timeline, uint64_t ticket, struct device_time time) {
    struct op *op = map_remove(&timeline->launched, ticket);
    if (!op) return;
    bool is_timed = time.end && time.unit < DEVICE_UNITS;
    if (is_timed)
        move_to_device(timeline, op, ticket_stream(ticket), &time);
    else if (is_untimed_on_gpu(op))
        op->span.flags |= FLAG_LAUNCH_ONLY;
    show(timeline, NULL, op, is_timed ? &time : NULL);

    struct op *container = graph_get(&timeline->graph, op->container);
    uint64_t end = op->span.end;
    retire(timeline, op);
    if (!container) return;
    /* What needs a segment or a bulk follows its last node. */
    container->work_start = later(container->work_start, end);
    container->span.end = later(container->span.end, end);
    if (!--container->nodes_on_device && container->is_launched) retire(timeline, container);
}

/* A stream answers in order, so a ticket that it has passed over lost its answer in a full ring. */
void operator_leaves_device(struct timeline *timeline, const struct record *record,
                            const uint64_t *payload) {
    uint64_t *last = &timeline->last_tickets[ticket_stream(record->id)];
    struct device_time time = {0};
    uint64_t first = later(*last + 1, record->id >> TICKET_SERIAL_BITS << TICKET_SERIAL_BITS);
    for (uint64_t ticket = first; ticket < record->id; ticket++) answer(timeline, ticket, time);
    if (record->words * sizeof *payload == sizeof time) memcpy(&time, payload, sizeof time);
    answer(timeline, *last = record->id, time);
}

void operator_node_ends(struct timeline *timeline, struct track *track,
                        const struct record *record) {
    struct op *node = top_op(track);
    struct op *segment = track->depth > 1 ? track->stack[track->depth - 2].op : NULL;
    if (!node || !segment || !(segment->span.flags & FLAG_SEGMENT)) return;
    segment->work_start = track->last_end = record->time;
    track_unwind(timeline, track, track->depth - 1);
    node->container = segment->id;
    finish(timeline, track, node, record);
}

/* One more than the operator's place on the stack, or 0. */
static size_t depth_of(const struct track *track, uint64_t id) {
    size_t depth = track->depth;
    while (depth && !(track->stack[depth - 1].is_op && track->stack[depth - 1].id == id)) depth--;
    return depth;
}

static void move_to_lane(struct timeline *timeline, struct op *op, uint64_t now) {
    op->released = now;
    op->span.flags |= FLAG_ASYNC;
    op->span.tid = lane_take(&timeline->lanes, LANE_ASYNC, op->span.start);
    map_put(&timeline->async_ops, op->id, op);
}

void operator_returns(struct timeline *timeline, struct track *track, const struct record *record) {
    size_t depth = depth_of(track, record->id);
    if (!depth) return;
    struct op *op = track->stack[depth - 1].op;
    track_unwind(timeline, track, depth - 1);
    if (op) move_to_lane(timeline, op, record->time);
}

void operator_done(struct timeline *timeline, struct track *track, const struct record *record) {
    struct op *op = graph_get(&timeline->graph, record->id);
    if (!op || op->is_done || op->is_launched || !op->span.start) return;
    if (op->track == track && op->span.flags & FLAG_SEGMENT && top_op(track) != op) {
        struct record without_ticket = *record;
        without_ticket.value = 0;
        operator_node_ends(timeline, track, &without_ticket);
    }
    const struct op *running = top_op(track);
    if (op->track == track && (!running || running == op)) {
        track_unwind(timeline, track, depth_of(track, op->id) - 1);
        track->last_end = record->time;
    } else {
        if (op->track) { /* its function has yet to return */
            op->track->stack[depth_of(op->track, op->id) - 1].op = NULL;
            op->track = NULL;
        }
        if (!op->released) move_to_lane(timeline, op, record->time);
        map_remove(&timeline->async_ops, op->id);
        lane_release(&timeline->lanes, op->span.tid, record->time);
        if (running) op->completed_by = running->id;
    }
    finish(timeline, track, op, record);
}

void operator_skipped(struct timeline *timeline, const struct record *record) {
    timeline->skipped += record->value;
    struct op *op = graph_get(&timeline->graph, record->id);
    if (!op || op->span.start) return;
    count_pending(timeline, op, -1);
    graph_finish(&timeline->graph, op, false);
}

void operator_lost(struct timeline *timeline, struct op *op) {
    if (map_remove(&timeline->async_ops, op->id))
        lane_release(&timeline->lanes, op->span.tid, timeline->now);
    timeline->dropped += op_is_real(op);
    timeline->has_changed = true;
    count_pending(timeline, op, -1);
    graph_finish(&timeline->graph, op, false);
}

/* A slice of a CustomOp's Python has no category. */
static bool is_pending_since(const struct op *op, uint64_t time) {
    return !op->is_done && !op->is_launched && op->span.category && op->span.pushed <= time;
}

void operators_forget_lost(struct timeline *timeline) {
    struct gap *gap = &timeline->gap;
    if (!gap->time) return;
    struct id_list pending = {0};
    bool is_running = false;
    const struct op *op;
    for (size_t position = 0; (op = map_next(&timeline->graph.ops, &position));) {
        if (!is_pending_since(op, gap->time)) continue;
        id_list_add(&pending, op->id);
        is_running |= op->track != NULL;
    }
    if (is_running || pending.count != gap->operators) gap->moved_at = timeline->now;
    gap->operators = pending.count;
    if (elapsed(gap->moved_at, timeline->now) >= LOST_AFTER) {
        for (uint32_t i = 0; i < pending.count; i++)
            operator_lost(timeline, graph_get(&timeline->graph, pending.ids[i]));
        gap->time = 0;
    }
    heap_free(pending.ids);
}

uint64_t operators_abandoned(const struct timeline *timeline, enum ending ending) {
    if (ending == END_NONE || ending == END_LEFT || ending == END_WINDOW) return 0;
    uint64_t count = 0;
    const struct op *op;
    for (size_t position = 0; (op = map_next(&timeline->graph.ops, &position));)
        count += !op->span.start && op_is_real(op);
    return count;
}
