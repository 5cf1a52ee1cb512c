#include "model/graph.h"

#include "base/heap.h"

/* Kept until its array is freed, which may be long after its last operator. */
struct variable {
    uint64_t writer, last_use;
    struct id_list readers; /* since that write */
    bool is_freed;          /* and MXNet has not used it for another array yet */
};

enum { MAX_FREED_VARIABLES = 4096 };

void id_list_add(struct id_list *list, uint64_t id) {
    if (list->count && list->ids[list->count - 1] == id) return;
    if (list->count == list->capacity) {
        uint32_t capacity = list->capacity ? list->capacity * 2 : 3;
        uint64_t *ids = heap_resize(list->ids, capacity * sizeof *ids);
        if (!ids) return;
        list->ids = ids;
        list->capacity = capacity;
    }
    list->ids[list->count++] = id;
}

struct op *graph_add(struct graph *graph, uint64_t id) {
    struct op *op = heap_take(sizeof *op);
    if (!op) return NULL;
    *op = (struct op){.id = id ? id : UINT64_C(1) << 62 | ++graph->last_made_id};
    if (map_put(&graph->ops, op->id, op)) return op;
    heap_free(op);
    return NULL;
}

void op_set_signature(struct graph *graph, struct op *op, const uint64_t *words, size_t count) {
    signature_release(op->span.signature);
    op->span.signature = signature_obtain(&graph->signatures, words, count);
}

bool op_is_shown(const struct op *op, struct span *shown) {
    *shown = op->span;
    if (!op->has_nodes) return op_is_real(op);
    *shown = (struct span){.start = shown->start,
                           .end = shown->end,
                           .allocated = shown->allocated,
                           .tid = shown->tid,
                           .name = shown->flags & FLAG_BULK ? shown->name : text_fixed("segment"),
                           .origin.step = shown->origin.step,
                           .category = CAT_BULK};
    return true;
}

static bool is_pending(const struct graph *graph, uint64_t id) {
    const struct op *op = graph_get(graph, id);
    return op && !op->is_done;
}

static void drop_finished_readers(const struct graph *graph, struct id_list *readers) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < readers->count; i++)
        if (is_pending(graph, readers->ids[i])) readers->ids[kept++] = readers->ids[i];
    readers->count = kept;
}

static void need(const struct graph *graph, struct op *op, uint64_t id) {
    if (id != op->id && is_pending(graph, id)) id_list_add(&op->needs, id);
}

static void set_freed(struct graph *graph, struct variable *variable, bool is_freed) {
    graph->freed_variables += (size_t)(is_freed - variable->is_freed);
    variable->is_freed = is_freed;
}

static struct variable *live_variable(struct graph *graph, uint64_t address) {
    struct variable *variable = map_obtain(&graph->variables, address, sizeof *variable);
    if (variable && variable->is_freed) set_freed(graph, variable, false);
    return variable;
}

static struct variable *use(struct graph *graph, struct op *op, uint64_t address) {
    struct variable *variable = live_variable(graph, address);
    if (!variable) return NULL;
    /* A CustomOp's body runs at the engine's pace, and not at the program's. */
    if (!op->span.origin.custom) variable->last_use = later(variable->last_use, op->span.pushed);
    if (variable->writer != op->id && is_pending(graph, variable->writer))
        id_list_add(&op->needs,
                    variable->writer | (map_get(&graph->scratch, address) ? SHARES_SCRATCH : 0));
    return variable;
}

void graph_link(struct graph *graph, struct op *op, const uint64_t *reads, size_t read_count,
                const uint64_t *writes, size_t write_count) {
    for (size_t i = 0; i < read_count; i++) {
        struct variable *variable = use(graph, op, reads[i]);
        if (!variable) continue;
        struct id_list *readers = &variable->readers;
        if (readers->count && readers->count == readers->capacity &&
            !is_pending(graph, readers->ids[readers->count / 2]))
            drop_finished_readers(graph, readers);
        id_list_add(readers, op->id);
    }
    for (size_t i = 0; i < write_count; i++) {
        struct variable *variable = use(graph, op, writes[i]);
        if (!variable) continue;
        for (uint32_t j = 0; j < variable->readers.count; j++)
            need(graph, op, variable->readers.ids[j]);
        variable->readers.count = 0;
        variable->writer = op->id;
    }
}

void graph_note_use(struct graph *graph, uint64_t address, uint64_t time) {
    struct variable *variable = address ? live_variable(graph, address) : NULL;
    if (variable) variable->last_use = later(variable->last_use, time);
}

uint64_t graph_free_variable(struct graph *graph, uint64_t address) {
    struct variable *variable = map_get(&graph->variables, address);
    if (!variable) return 0;
    set_freed(graph, variable, true);
    return variable->last_use;
}

static bool trim_variable(void *value, void *graph) {
    struct variable *variable = value;
    drop_finished_readers(graph, &variable->readers);
    if (variable->readers.count) return false;
    heap_free(variable->readers.ids);
    variable->readers = (struct id_list){0};
    if (!variable->is_freed || is_pending(graph, variable->writer)) return false;
    set_freed(graph, variable, false);
    heap_free(variable);
    return true;
}

void graph_trim(struct graph *graph) {
    bool had_long_queue = map_trim(&graph->ops);
    if (had_long_queue || graph->freed_variables > graph->variables.count / 2 + MAX_FREED_VARIABLES)
        map_remove_if(&graph->variables, trim_variable, graph);
}

uint64_t graph_first_pending_push(const struct graph *graph, uint64_t now) {
    const struct op *op;
    for (size_t position = 0; (op = map_next(&graph->ops, &position));)
        if (!op->is_done && op->span.pushed) now = earlier(now, op->span.pushed);
    return now;
}

static void free_op(void *value) {
    struct op *op = value;
    signature_release(op->span.signature);
    heap_free(op->needs.ids);
    heap_free(op->preparation);
    heap_free(op);
}

static void destroy(struct graph *graph, struct op *op) {
    free_op(map_remove(&graph->ops, op->id));
}

static void forget_oldest(struct graph *graph) {
    struct op *op = graph->first_finished;
    graph->first_finished = op->next_finished;
    graph->finished_count--;
    destroy(graph, op);
}

void graph_finish(struct graph *graph, struct op *op, bool keep) {
    if (!keep) {
        destroy(graph, op);
        return;
    }
    op->is_done = true;
    op_set_signature(graph, op, NULL, 0);
    *(graph->first_finished ? &graph->last_finished->next_finished : &graph->first_finished) = op;
    graph->last_finished = op;
    graph->finished_count++;
}

void graph_forget_before(struct graph *graph, uint64_t time) {
    while (graph->first_finished && graph->first_finished->span.end < time) forget_oldest(graph);
}

uint64_t graph_end_of_oldest(const struct graph *graph, size_t count) {
    uint64_t end = 0;
    for (const struct op *op = graph->first_finished; op && count--; op = op->next_finished)
        end = later(end, op->span.end);
    return end;
}

static void free_variable(void *variable) {
    heap_free(((struct variable *)variable)->readers.ids);
    heap_free(variable);
}

void graph_clear(struct graph *graph) {
    map_clear(&graph->ops, free_op);
    map_clear(&graph->variables, free_variable);
    map_clear(&graph->scratch, NULL);
    map_clear(&graph->signatures.by_id, signature_release);
}
