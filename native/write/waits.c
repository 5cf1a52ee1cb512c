/* An operator starts when its last dependency has ended and its worker is free. So the time before
 * it goes first to what held that worker once it was ready, and then to that dependency, in turn.
 * Each moment is charged at most once, and work on other workers not at all. */
#include "write/waits.h"

#include "base/clock.h"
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

static uint64_t length(uint64_t start, uint64_t end) {
    return end > start ? end - start : 0;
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
            charge(walk, op, length(later(op->work_start, ready), earlier(op->released, cursor)));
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
        charged += inside + charge(walk, op, length(from + inside, to));
        cursor = earlier(cursor, op->work_start);

        const struct op *need = last_needed(walk, op, cursor);
        uint64_t ready = later(op->pushed, need ? end_of(need, cursor) : 0);
        charged += charge_worker(walk, op, later(ready, start), cursor);
        cursor = earlier(cursor, ready);
        op = need && ready > op->pushed ? need : graph_get(walk->graph, op->queued_by);
    }
    return charged;
}

void wait_explain(struct graph *graph, uint64_t last, bool on_everything, uint64_t start,
                  uint64_t end, struct map *causes) {
    struct walk walk = {graph, on_everything ? 0 : mark_ancestors(graph, last), causes};
    follow(&walk, graph_get(graph, last), start, end, 0);
}
