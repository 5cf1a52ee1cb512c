/* An operator starts when its last dependency has ended and its worker is free. So the time before
 * it goes first to what held that worker once it was ready, and then to that dependency, in turn.
 * Each moment is charged at most once, and work on other workers not at all. */
#include "model/critical_path.h"

#include "base/heap.h"

enum { MAX_NESTING = 32 };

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

/* Marks what a wait depends on, and returns the mark. */
static uint64_t mark_needed(struct graph *graph, const struct wait *wait) {
    if (wait->is_on_everything) return 0;
    uint64_t mark = ++graph->last_mark;
    struct id_list todo = {0};
    visit(graph, wait->last, mark, &todo);
    while (todo.count) {
        const struct op *op = graph_get(graph, todo.ids[--todo.count]);
        /* What ended before this wait is kept only for another, and may be very much. */
        if (op->is_done && op->span.end < wait->start) continue;
        for (uint32_t i = 0; i < op->needs.count; i++) visit(graph, op->needs.ids[i], mark, &todo);
        visit(graph, op->completed_by, mark, &todo);
        visit(graph, op->queued_by, mark, &todo);
    }
    heap_free(todo.ids);
    return mark;
}

static void add_cause(struct map *causes, struct cause added) {
    uint64_t key = ((uint64_t)added.name << 32 | added.src) << 3 | added.is_traffic << 2 |
                   added.queued_behind << 1 | 1;
    struct cause *cause = added.ns ? map_obtain(causes, key, sizeof *cause) : NULL;
    if (!cause) return;
    added.ns += cause->ns;
    *cause = added;
}

static uint64_t charge_as(struct walk *walk, const struct op *op, uint32_t name, uint64_t from,
                          uint64_t to) {
    if (to <= from || op->span.flags & (FLAG_MARKER | FLAG_LAUNCH_ONLY) || op->has_nodes) return 0;
    bool queued_behind = walk->mark && op->mark != walk->mark;
    add_cause(walk->causes, (struct cause){name, op->span.origin.src, queued_behind,
                                           op->span.flags & FLAG_TRAFFIC, to - from});
    walk->earliest = earlier(walk->earliest, from);
    return to - from;
}

static uint64_t charge(struct walk *walk, const struct op *op, uint64_t from, uint64_t to) {
    return charge_as(walk, op, op->span.name, from, to);
}

/* `room` is the time between `from` and `to` that nothing else has taken. */
static uint64_t charge_preparation(struct walk *walk, const struct op *op, uint64_t from,
                                   uint64_t to, uint64_t room) {
    const struct preparation *done = op->preparation;
    if (!done) return 0;
    from = later(from, done->start);
    uint64_t ns = earlier(earlier(elapsed(from, earlier(to, done->end)), done->ns), room);
    return charge_as(walk, op, done->name, from, from + ns);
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
        from = later(ready, start);
        uint64_t behind = charge_worker(walk, op, from, cursor);
        charged +=
            behind + charge_preparation(walk, op, from, cursor, elapsed(from + behind, cursor));
        cursor = earlier(cursor, ready);
        op = need && ready > op->span.pushed ? need : graph_get(walk->graph, op->queued_by);
    }
    return charged;
}

/* Explains a call's wait up to `end`, at which `last` was done or began. */
static void explain(const struct graph *graph, struct span *blocking, struct wait *wait,
                    uint64_t mark, const struct op *last, uint64_t end) {
    uint64_t start = wait->explained_until;
    if (!blocking || !last || end <= start) return;
    if (!blocking->causes && !(blocking->causes = heap_take(sizeof *blocking->causes))) return;
    struct walk walk = {graph, mark, blocking->causes, end};
    follow(&walk, last, start, end, 0);
    uint64_t forgotten = elapsed(start, earlier(walk.earliest, graph->forgotten_until));
    add_cause(blocking->causes, (struct cause){.name = NO_TEXT, .ns = forgotten});
    wait->explained_until = end;
}

void critical_path_explain(struct graph *graph, struct span *blocking, struct wait *wait) {
    explain(graph, blocking, wait, mark_needed(graph, wait), graph_get(graph, wait->last),
            wait->end);
}

/* The critical path is not known yet. So this follows the longest-running operator that the wait
 * needs, from its start, or else the last such operator to finish. */
void critical_path_explain_so_far(struct graph *graph, struct track *track) {
    struct span *blocking = track_innermost(track, 1u << CAT_BLOCKING);
    uint64_t mark = mark_needed(graph, &track->wait);
    const struct op *running = NULL, *done = NULL, *op;
    for (size_t position = 0; (op = map_next(&graph->ops, &position));) {
        if (!op->span.start || op->span.flags & FLAG_BULK || (mark && op->mark != mark)) continue;
        if (op->is_done && (!done || op->span.end > done->span.end)) done = op;
        if (!op->is_done && !op->is_launched && (!running || op->work_start < running->work_start))
            running = op;
    }
    if (running)
        explain(graph, blocking, &track->wait, mark, running, running->work_start);
    else if (done)
        explain(graph, blocking, &track->wait, mark, done, done->span.end);
}
