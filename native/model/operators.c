#include "model/operators.h"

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
    struct costs *costs = op_is_real(op) ? costs_of(&timeline->tests, op->span.origin.test) : NULL;
    if (op_is_real(op)) timeline->pending += (uint64_t)change;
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
    }
    op->queued_by = track->slice;
    if (record->flags & FLAG_MARKER) {
        if (!op->queued_by) op->queued_by = track->last_slice;
        if (track->wait_start) track->wait_marker = op->id;
    }
}

static struct op *top_op(const struct track *track) {
    return track->depth ? track->stack[track->depth - 1].op : NULL;
}

static void start(struct track *track, struct op *op, uint64_t now) {
    struct op *outer = top_op(track);
    if (outer && outer->span.flags & (FLAG_BULK | FLAG_SEGMENT) && op_is_real(op)) {
        outer->has_nodes = true;
        /* On a GPU, only the bulk waits for its stream. */
        if (op->span.extra >> DEVICE_TYPE_SHIFT == DEVICE_GPU) op->span.flags |= FLAG_LAUNCH_ONLY;
    }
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
        op->bulk = outer->id;
        if (timeline->open_waits) id_list_add(&outer->needs, op->id);
    }
    start(track, op, record->time);
    if (op->span.flags & FLAG_BULK) return;
    op->after_on_worker = track->last_run;
    track->last_run = op->id;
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

static void finish(struct timeline *timeline, struct track *track, struct op *op,
                   const struct record *record) {
    struct span shown;
    span_end_at(&op->span, record->time);
    op->span.error = record->detail;
    op->span.observed = (uint8_t)record->count;
    if (!op->released) op->released = op->span.end;
    if (op_is_shown(op, &shown))
        timeline_finish_span(timeline, track, &shown, shown.category != CAT_BULK);
    if (op_is_real(op)) timeline->graph.last_done = op->id;
    count_pending(timeline, op, -1);
    graph_finish(&timeline->graph, op, timeline->open_waits);
}

void operator_node_ends(struct timeline *timeline, struct track *track,
                        const struct record *record) {
    struct op *node = top_op(track);
    struct op *segment = track->depth > 1 ? track->stack[track->depth - 2].op : NULL;
    if (!node || !segment || !(segment->span.flags & FLAG_SEGMENT)) return;
    segment->work_start = track->last_end = record->time;
    track_unwind(timeline, track, track->depth - 1);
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
    if (!op || op->is_done || !op->span.start) return;
    if (op->track == track && op->span.flags & FLAG_SEGMENT && top_op(track) != op)
        operator_node_ends(timeline, track, record);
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

uint64_t operators_abandoned(const struct timeline *timeline, enum ending ending) {
    if (ending == END_NONE || ending == END_LEFT) return 0;
    uint64_t count = 0;
    const struct op *op;
    for (size_t position = 0; (op = map_next(&timeline->graph.ops, &position));)
        count += !op->span.start && op_is_real(op);
    return count;
}
