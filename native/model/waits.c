/* An operator starts when its last dependency has ended and its worker is free. So the time before
 * it goes first to what held that worker once it was ready, and then to that dependency, in turn.
 * Each moment is charged at most once, and work on other workers not at all. */
#include "model/waits.h"

#include "base/heap.h"

enum { MAX_NESTING = 32 };

struct walk {
    const struct graph *graph;
    uint64_t mark; /* of the operators that the wait depends on; 0 for all */
    struct map *causes;
};

static void visit(const struct graph *graph, uint64_t id, uint64_t mark, struct id_list *todo) {
    struct op *op = graph_get(graph, id);
    if (!op || op->mark == mark || id & SHARES_SCRATCH) return;
    op->mark = mark;
    id_list_add(todo, id);
}

static uint64_t mark_ancestors(struct graph *graph, uint64_t last) {
    uint64_t mark = ++graph->last_mark;
    struct id_list todo = {0};
    visit(graph, last, mark, &todo);
    while (todo.count) {
        const struct op *op = graph_get(graph, todo.ids[--todo.count]);
        for (uint32_t i = 0; i < op->needs.count; i++) visit(graph, op->needs.ids[i], mark, &todo);
        visit(graph, op->completed_by, mark, &todo);
        visit(graph, op->queued_by, mark, &todo);
    }
    heap_free(todo.ids);
    return mark;
}

static uint64_t charge(const struct walk *walk, const struct op *op, uint64_t ns) {
    if (!ns || op->span.flags & FLAG_MARKER || op->has_nodes) return 0;
    struct cause wanted = {op->span.name, op->span.origin.src, walk->mark && op->mark != walk->mark,
                           0};
    uint64_t key = ((uint64_t)wanted.name << 32 | wanted.src) << 2 | wanted.queued_behind << 1 | 1;
    struct cause *cause = map_obtain(walk->causes, key, sizeof *cause);
    if (!cause) return 0;
    wanted.ns = cause->ns + ns;
    *cause = wanted;
    return ns;
}

static uint64_t end_of(const struct op *op, uint64_t cursor) {
    return op->is_done ? earlier(op->span.end, cursor) : cursor;
}

static const struct op *last_needed(const struct walk *walk, const struct op *op, uint64_t cursor) {
    const struct op *last = NULL;
    for (uint32_t i = 0; i < op->needs.count; i++) {
        const struct op *need = graph_get(walk->graph, op->needs.ids[i]);
        if (need && need->span.start && (!last || end_of(need, cursor) > end_of(last, cursor)))
            last = need;
    }
    return last;
}

static uint64_t charge_worker(const struct walk *walk, const struct op *op, uint64_t ready,
                              uint64_t cursor) {
    uint64_t charged = 0;
    while ((op = graph_get(walk->graph, op->after_on_worker)) && op->released > ready) {
        charged +=
            charge(walk, op, elapsed(later(op->work_start, ready), earlier(op->released, cursor)));
        cursor = earlier(cursor, op->work_start);
    }
    return charged;
}

static uint64_t follow(const struct walk *walk, const struct op *op, uint64_t start,
                       uint64_t cursor, int nesting) {
    uint64_t charged = 0;
    /* Edges lead to earlier operators. The bound holds even where records were dropped. */
    for (size_t steps = walk->graph->ops.count; op && op->span.start && cursor > start && steps;
         steps--) {
        uint64_t from = later(op->work_start, start), to = end_of(op, cursor), inside = 0;
        if (op->completed_by && nesting < MAX_NESTING)
            inside = follow(walk, graph_get(walk->graph, op->completed_by), from, to, nesting + 1);
        charged += inside + charge(walk, op, elapsed(from + inside, to));
        cursor = earlier(cursor, op->work_start);

        const struct op *need = last_needed(walk, op, cursor);
        uint64_t ready = later(op->span.pushed, need ? end_of(need, cursor) : 0);
        charged += charge_worker(walk, op, later(ready, start), cursor);
        cursor = earlier(cursor, ready);
        op = need && ready > op->span.pushed ? need : graph_get(walk->graph, op->queued_by);
    }
    return charged;
}

/* Adds to `causes` what took the time from `start` to `end`, at which `last` was done or began.
 * A wait on everything depends on everything. */
static void explain(struct graph *graph, uint64_t last, bool on_everything, uint64_t start,
                    uint64_t end, struct map *causes) {
    struct walk walk = {graph, on_everything ? 0 : mark_ancestors(graph, last), causes};
    follow(&walk, graph_get(graph, last), start, end, 0);
}

struct op *slice_begin(struct timeline *timeline, struct track *track, uint64_t now) {
    const struct span *body = track_innermost(track, 1u << CAT_CUSTOM);
    struct op *slice = body && !track->slice ? graph_add(&timeline->graph, 0) : NULL;
    if (!slice) return NULL;
    slice->span = (struct span){.start = now, .name = body->name, .origin = body->origin};
    slice->span.pushed = slice->work_start = now;
    track->slice = slice->id;
    return slice;
}

void slice_end(struct timeline *timeline, struct track *track, uint64_t now) {
    struct op *slice = graph_get(&timeline->graph, track->slice);
    if (!slice) return;
    track->last_slice = track->slice;
    track->slice = 0;
    span_end_at(&slice->span, now);
    graph_finish(&timeline->graph, slice, timeline->open_waits);
}

void wait_begin(struct timeline *timeline, struct track *track, const struct record *record) {
    slice_end(timeline, track, record->time);
    timeline->open_waits += !track->wait_start;
    track->wait_start = record->time;
    track->wait_marker = 0;
    track->waits_on_everything = record->value;
}

void wait_close(struct timeline *timeline, struct track *track) {
    timeline->open_waits -= track->wait_start != 0;
    track->wait_start = 0;
    uint64_t oldest = UINT64_MAX;
    for (size_t i = 0; timeline->open_waits && i < timeline->track_count; i++)
        if (timeline->tracks[i].wait_start)
            oldest = earlier(oldest, timeline->tracks[i].wait_start);
    graph_forget_before(&timeline->graph, oldest);
}

void wait_end(struct timeline *timeline, struct track *track, uint64_t now) {
    if (!track->wait_start) return;
    struct span *blocking = track_innermost(track, 1u << CAT_BLOCKING);
    uint64_t last = track->waits_on_everything ? timeline->graph.last_done : track->wait_marker;
    if (blocking && graph_get(&timeline->graph, last)) {
        if (!blocking->causes) blocking->causes = heap_take(sizeof *blocking->causes);
        if (blocking->causes)
            explain(&timeline->graph, last, track->waits_on_everything, track->wait_start, now,
                    blocking->causes);
    }
    struct op *slice = slice_begin(timeline, track, now);
    if (slice) {
        slice->span.pushed = track->wait_start;
        slice->queued_by = track->last_slice;
        id_list_add(&slice->needs, track->wait_marker);
    }
    wait_close(timeline, track);
}
