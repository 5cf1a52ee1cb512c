#include "model/timeline.h"

#include "base/heap.h"
#include "model/run_totals.h"

enum { MAX_DEPTH = 4096 };

bool timeline_has_open_spans(const struct timeline *timeline) {
    for (size_t i = 0; i < timeline->track_count; i++)
        for (size_t depth = 0; depth < timeline->tracks[i].depth; depth++)
            /* A program that runs inside an import must find its file still while it is paused. */
            if (timeline->tracks[i].stack[depth].call.category != CAT_SETUP || !timeline->paused_at)
                return true;
    return timeline->tasks.count || timeline->async_ops.count || timeline->suspended.count ||
           timeline->launched.count;
}

struct open_span *track_push(struct track *track, uint64_t id) {
    if (track->depth == track->capacity) {
        size_t capacity = track->capacity ? 2 * track->capacity : 4;
        void *stack = capacity <= MAX_DEPTH
                          ? heap_resize(track->stack, capacity * sizeof *track->stack)
                          : NULL;
        if (!stack) return NULL;
        track->stack = stack;
        track->capacity = capacity;
    }
    track->stack[track->depth] = (struct open_span){.id = id};
    return &track->stack[track->depth++];
}

void track_unwind(struct timeline *timeline, struct track *track, size_t depth) {
    while (track->depth > depth) {
        struct open_span *open = &track->stack[--track->depth];
        if (open->op) open->op->track = NULL;
        if (open->late) open->late->is_abandoned = true;
        if (!track->depth) lane_release(&timeline->lanes, open->call.tid, open->call.end);
        span_free_causes(&open->call);
    }
    timeline->has_changed = true;
}

struct span *track_innermost(struct track *track, uint32_t category_bits) {
    for (size_t depth = track->depth; depth--;) {
        struct open_span *open = &track->stack[depth];
        struct span *span = open->op ? &open->op->span : &open->call;
        if (category_bits & 1u << span->category) return span;
    }
    return NULL;
}

void timeline_finish_span(struct timeline *timeline, const char *thread_name,
                          const struct span *span, bool is_execution) {
    bool is_launch = is_execution && span->flags & FLAG_LAUNCH_ONLY;
    uint32_t category =
        is_launch ? text_fixed("operator launch") : category_text(span->category, span->detail);
    /* Nobody reads the totals of these, and dumps() would mix them with a domain of their name. */
    uint32_t unread = 1u << CAT_SETUP | 1u << CAT_PROCESS | 1u << CAT_LAYER | 1u << CAT_TEST;
    if (!timeline->is_window && !(unread & 1u << span->category))
        totals_add_span(&timeline->totals,
                        is_users_category(span->category) ? TEXT_MARK : TEXT_OPERATOR, category,
                        span->name, span->end - span->start);
    if (!is_launch && !timeline->is_window) run_totals_add_span(span);
    timeline->launches += is_launch;
    if (is_execution) step_times_add_execution(&timeline->steps, span);
    costs_add_span(&timeline->memory.tests, span, is_execution);
    const char *name = thread_name ? thread_name : "engine";
    if (span->tid >= FIRST_LANE_TID) name = lane_name(span->tid);
    if (span->tid) timeline->sink->span(timeline->sink, span, name);
    timeline->dropped += !span->tid; /* no lane was free */
}

/* Greenlets take turns on one thread, so their calls overlap without nesting. Calls that are open
 * when their greenlet yields are suspended, and end on a lane. */
static void suspend(struct timeline *timeline, struct track *track, uint64_t greenlet) {
    /* An operator points to its track. NaiveEngine runs a CustomOp inside one. */
    for (size_t depth = 0; depth < track->depth; depth++)
        if (track->stack[depth].is_op) return;
    if (!track->depth || map_get(&timeline->suspended, greenlet)) return;
    struct suspended *calls = map_obtain(&timeline->suspended, greenlet, sizeof *calls);
    if (!calls) return;
    const struct span *outermost = &track->stack[0].call;
    uint32_t lane = outermost->tid >= FIRST_LANE_TID
                        ? outermost->tid
                        : lane_take(&timeline->lanes, LANE_GREENLETS, outermost->start);
    for (size_t depth = 0; depth < track->depth; depth++) track->stack[depth].call.tid = lane;
    *calls = (struct suspended){track->stack, track->depth, track->capacity};
    track->stack = NULL;
    track->depth = track->capacity = 0;
}

static void resume(struct timeline *timeline, struct track *track, uint64_t greenlet) {
    struct suspended *calls = map_remove(&timeline->suspended, greenlet);
    if (!calls) return;
    track_unwind(timeline, track, 0);
    heap_free(track->stack);
    track->stack = calls->stack;
    track->depth = calls->depth;
    track->capacity = calls->capacity;
    heap_free(calls);
}

void track_switch_greenlet(struct timeline *timeline, struct track *track,
                           const struct record *record) {
    if (record->id) suspend(timeline, track, record->id);
    if (record->value) resume(timeline, track, record->value);
}

static void visit_span(struct span span, uint64_t now, span_visitor *visit, void *context) {
    span.flags |= FLAG_UNFINISHED;
    span_end_at(&span, now);
    if (span.tid) visit(context, &span);
}

static void visit_stack(const struct open_span *stack, size_t depth, uint64_t now,
                        span_visitor *visit, void *context) {
    while (depth--) {
        const struct open_span *open = &stack[depth];
        struct span span = open->call;
        if (!open->op || op_is_shown(open->op, &span)) visit_span(span, now, visit, context);
    }
}

/* Of those that a stream has yet to finish, only the first can be running. */
static void visit_launched(const struct timeline *timeline, uint64_t now, span_visitor *visit,
                           void *context) {
    for (size_t i = 0; i < timeline->launched.capacity; i++) {
        const struct map_slot *slot = &timeline->launched.slots[i];
        const struct op *op = slot->key ? slot->value : NULL;
        const struct op *before = op ? graph_get(&timeline->graph, op->after_on_worker) : NULL;
        struct span span;
        if (!op || (before && before->is_launched) || !op_is_shown(op, &span)) continue;
        uint32_t stream = ticket_stream(slot->key);
        span.tid = FIRST_STREAM_TID + stream;
        span.start = later(span.start, timeline->lanes.free_from[LANE_STREAMS][stream]);
        visit_span(span, now, visit, context);
    }
}

void timeline_visit_open(const struct timeline *timeline, uint64_t now, span_visitor *visit,
                         void *context) {
    for (size_t i = 0; i < timeline->track_count; i++)
        visit_stack(timeline->tracks[i].stack, timeline->tracks[i].depth, now, visit, context);
    const struct suspended *calls;
    for (size_t position = 0; (calls = map_next(&timeline->suspended, &position));)
        visit_stack(calls->stack, calls->depth, now, visit, context);
    visit_launched(timeline, now, visit, context);
    const void *open;
    struct span shown;
    for (size_t position = 0; (open = map_next(&timeline->async_ops, &position));)
        if (op_is_shown(open, &shown)) visit_span(shown, now, visit, context);
    for (size_t position = 0; (open = map_next(&timeline->tasks, &position));)
        visit_span(*(const struct span *)open, now, visit, context);
}
