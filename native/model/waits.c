/* An operator starts when its last dependency has ended and its worker is free. So the time before
 * it goes first to what held that worker once it was ready, and then to that dependency, in turn.
 * Each moment is charged at most once, and work on other workers not at all. */
#include "model/waits.h"

#include "base/heap.h"

enum { MAX_NESTING = 32, MIN_HISTORY = 32768 };

struct walk {
    const struct graph *graph;
    uint64_t mark; /* of the operators that the wait depends on; 0 for all */
    struct map *causes;
    uint64_t earliest; /* of the times charged */
};

static void visit(const struct graph *graph, uint64_t id, uint64_t mark, struct id_list *todo) {
    struct op *op = graph_get(graph, id);
    if (!op || op->mark == mark || id & SHARES_SCRATCH) return;
    op->mark = mark;
    id_list_add(todo, id);
}

/* Marks what a thread's wait depends on, and returns the mark. */
static uint64_t mark_needed(struct graph *graph, const struct track *track) {
    if (track->waits_on_everything) return 0;
    uint64_t mark = ++graph->last_mark;
    struct id_list todo = {0};
    visit(graph, track->wait_marker, mark, &todo);
    while (todo.count) {
        const struct op *op = graph_get(graph, todo.ids[--todo.count]);
        /* What ended before this wait is kept only for another, and may be very much. */
        if (op->is_done && op->span.end < track->wait_start) continue;
        for (uint32_t i = 0; i < op->needs.count; i++) visit(graph, op->needs.ids[i], mark, &todo);
        visit(graph, op->completed_by, mark, &todo);
        visit(graph, op->queued_by, mark, &todo);
    }
    heap_free(todo.ids);
    return mark;
}

static void add_cause(struct map *causes, struct cause added) {
    uint64_t key = ((uint64_t)added.name << 32 | added.src) << 2 | added.queued_behind << 1 | 1;
    struct cause *cause = added.ns ? map_obtain(causes, key, sizeof *cause) : NULL;
    if (!cause) return;
    added.ns += cause->ns;
    *cause = added;
}

static uint64_t charge(struct walk *walk, const struct op *op, uint64_t from, uint64_t to) {
    if (to <= from || op->span.flags & FLAG_MARKER || op->has_nodes) return 0;
    bool queued_behind = walk->mark && op->mark != walk->mark;
    add_cause(walk->causes,
              (struct cause){op->span.name, op->span.origin.src, queued_behind, to - from});
    walk->earliest = earlier(walk->earliest, from);
    return to - from;
}

static uint64_t end_of(const struct op *op, uint64_t cursor) {
    return op->is_done ? earlier(op->span.end, cursor) : cursor;
}

/* Whichever ends last: `last`, or what `op` needs. A bulk's results are released at its end. */
static const struct op *later_need(const struct graph *graph, const struct op *op,
                                   const struct op *last, uint64_t cursor) {
    for (uint32_t i = 0; op && i < op->needs.count; i++) {
        const struct op *need = graph_get(graph, op->needs.ids[i]);
        if (!need || !need->span.start || (need->bulk && need->bulk == op->bulk)) continue;
        const struct op *bulk = graph_get(graph, need->bulk);
        if (bulk && bulk->needs.count)
            need = graph_get(graph, bulk->needs.ids[bulk->needs.count - 1]);
        if (need && (!last || end_of(need, cursor) > end_of(last, cursor))) last = need;
    }
    return last;
}

/* To the engine a bulk is one operator: it starts once all of its operators have their inputs. */
static const struct op *last_needed(const struct graph *graph, const struct op *op,
                                    uint64_t cursor) {
    const struct op *bulk = graph_get(graph, op->bulk);
    const struct op *before = bulk ? graph_get(graph, op->after_on_worker) : NULL;
    if (before && before->bulk == op->bulk) return before;
    const struct op *last = later_need(graph, op, NULL, cursor);
    for (uint32_t i = 0; bulk && i < bulk->needs.count; i++)
        last = later_need(graph, graph_get(graph, bulk->needs.ids[i]), last, cursor);
    return last;
}

static uint64_t charge_worker(struct walk *walk, const struct op *op, uint64_t ready,
                              uint64_t cursor) {
    uint64_t charged = 0;
    while ((op = graph_get(walk->graph, op->after_on_worker)) && op->released > ready) {
        charged += charge(walk, op, later(op->work_start, ready), earlier(op->released, cursor));
        cursor = earlier(cursor, op->work_start);
    }
    return charged;
}

static uint64_t follow(struct walk *walk, const struct op *op, uint64_t start, uint64_t cursor,
                       int nesting) {
    uint64_t charged = 0;
    /* Edges lead to earlier operators. The bound holds even where records were dropped. */
    for (size_t steps = walk->graph->ops.count; op && op->span.start && cursor > start && steps;
         steps--) {
        uint64_t from = later(op->work_start, start), to = end_of(op, cursor), inside = 0;
        if (op->completed_by && nesting < MAX_NESTING)
            inside = follow(walk, graph_get(walk->graph, op->completed_by), from, to, nesting + 1);
        charged += inside + charge(walk, op, from, to - inside);
        cursor = earlier(cursor, op->work_start);

        const struct op *need = last_needed(walk->graph, op, cursor);
        uint64_t ready = later(op->span.pushed, need ? end_of(need, cursor) : 0);
        charged += charge_worker(walk, op, later(ready, start), cursor);
        cursor = earlier(cursor, ready);
        op = need && ready > op->span.pushed ? need : graph_get(walk->graph, op->queued_by);
    }
    return charged;
}

/* Explains a thread's wait up to `end`, at which `last` was done or began. */
static void explain(const struct graph *graph, struct track *track, uint64_t mark,
                    const struct op *last, uint64_t end) {
    struct span *blocking = track_innermost(track, 1u << CAT_BLOCKING);
    uint64_t start = track->explained_until;
    if (!blocking || !last || end <= start) return;
    if (!blocking->causes && !(blocking->causes = heap_take(sizeof *blocking->causes))) return;
    struct walk walk = {graph, mark, blocking->causes, end};
    follow(&walk, last, start, end, 0);
    uint64_t forgotten = elapsed(start, earlier(walk.earliest, graph->forgotten_until));
    add_cause(blocking->causes, (struct cause){.name = NO_TEXT, .ns = forgotten});
    track->explained_until = end;
}

/* The critical path is not known yet. So this follows the longest-running operator that the wait
 * needs, from its start, or else the last such operator to finish. */
static void explain_so_far(struct graph *graph, struct track *track) {
    uint64_t mark = mark_needed(graph, track);
    const struct op *running = NULL, *done = NULL, *op;
    for (size_t position = 0; (op = map_next(&graph->ops, &position));) {
        if (!op->span.start || op->span.flags & FLAG_BULK || (mark && op->mark != mark)) continue;
        if (op->is_done && (!done || op->span.end > done->span.end)) done = op;
        if (!op->is_done && (!running || op->work_start < running->work_start)) running = op;
    }
    if (running)
        explain(graph, track, mark, running, running->work_start);
    else if (done)
        explain(graph, track, mark, done, done->span.end);
}

/* Operators that were queued took as much memory before they finished, so they are all kept. Only
 * what is pushed during a wait, as by other threads, could grow without bound. */
void waits_limit_history(struct timeline *timeline) {
    struct graph *graph = &timeline->graph;
    size_t queue = graph->ops.count - graph->finished_count;
    if (queue > timeline->longest_queue) timeline->longest_queue = queue;
    size_t kept = timeline->longest_queue + MIN_HISTORY;
    if (graph->finished_count <= 2 * kept) return;
    uint64_t until = graph_end_of_oldest(graph, graph->finished_count - kept);
    for (size_t i = 0; i < timeline->track_count; i++) {
        struct track *track = &timeline->tracks[i];
        if (track->wait_start && track->explained_until < until) explain_so_far(graph, track);
    }
    graph_forget_before(graph, until + 1);
    graph->forgotten_until = until;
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
    track->wait_start = track->explained_until = record->time;
    track->wait_marker = 0;
    track->waits_on_everything = record->value;
}

void wait_close(struct timeline *timeline, struct track *track) {
    timeline->open_waits -= track->wait_start != 0;
    track->wait_start = 0;
    if (!timeline->open_waits) timeline->longest_queue = 0;
    uint64_t oldest = UINT64_MAX;
    for (size_t i = 0; timeline->open_waits && i < timeline->track_count; i++)
        if (timeline->tracks[i].wait_start)
            oldest = earlier(oldest, timeline->tracks[i].wait_start);
    graph_forget_before(&timeline->graph, oldest);
}

void wait_end(struct timeline *timeline, struct track *track, uint64_t now) {
    if (!track->wait_start) return;
    struct graph *graph = &timeline->graph;
    uint64_t last = track->waits_on_everything ? graph->last_done : track->wait_marker;
    explain(graph, track, mark_needed(graph, track), graph_get(graph, last), now);
    struct op *slice = slice_begin(timeline, track, now);
    if (slice) {
        slice->span.pushed = track->wait_start;
        slice->queued_by = track->last_slice;
        id_list_add(&slice->needs, track->wait_marker);
    }
    wait_close(timeline, track);
}
