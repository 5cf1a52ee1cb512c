#include "model/window_timeline.h"

#include "model/gpu_pools.h"

static void copy_words(struct map *map, const struct map *other) {
    for (size_t slot = 0; slot < other->capacity; slot++)
        map_put(map, other->slots[slot].key, other->slots[slot].value);
}

static struct span rest_of(struct timeline *window, struct span span) {
    if (span.start) span.start = window->now;
    if (span.tid < FIRST_STREAM_TID) lane_release(&window->lanes, span.tid, UINT64_MAX);
    span.allocated = span.scratch = span.flow_start = 0;
    span.cpu = span.asleep = 0;
    span.causes = NULL;
    return span;
}

static void copy_operator(struct timeline *window, const struct op *op) {
    struct op *copy = graph_add(&window->graph, op->id);
    if (!copy) return;
    *copy = *op;
    copy->span = rest_of(window, op->span);
    copy->span.pushed = window->now;
    if (op->span.start) { /* a part of its time would give a wrong rate */
        copy->work_start = window->now;
        copy->span.signature = NULL;
    }
    if (copy->span.signature) copy->span.signature->references++;
    copy->preparation = NULL;
    copy->track = NULL;
    copy->needs = (struct id_list){0};
    for (uint32_t i = 0; i < op->needs.count; i++) id_list_add(&copy->needs, op->needs.ids[i]);
}

static void copy_index(struct map *index, const struct map *other, const struct graph *graph) {
    for (size_t slot = 0; slot < other->capacity; slot++) {
        const struct op *op = other->slots[slot].key ? other->slots[slot].value : NULL;
        struct op *copy = op ? graph_get(graph, op->id) : NULL;
        if (copy) map_put(index, other->slots[slot].key, copy);
    }
}

static void copy_operators(struct timeline *window, const struct timeline *program) {
    const struct op *op;
    for (size_t position = 0; (op = map_next(&program->graph.ops, &position));)
        if (!op->is_done) copy_operator(window, op);
    copy_index(&window->async_ops, &program->async_ops, &window->graph);
    copy_index(&window->launched, &program->launched, &window->graph);
    copy_words(&window->graph.scratch, &program->graph.scratch);
    memcpy(window->last_tickets, program->last_tickets, sizeof window->last_tickets);
    window->graph.last_made_id = program->graph.last_made_id;
    window->graph.last_mark = program->graph.last_mark;
    window->pending = program->pending;
    for (size_t i = 0; i < STEP_SLOTS; i++)
        window->steps.work[i].pending = program->steps.work[i].pending;
}

static void copy_track(struct timeline *window, struct track *track, const struct track *other) {
    uint64_t now = window->now;
    *track = (struct track){.tid = other->tid,
                            .name = other->name,
                            .runs_custom_ops = other->runs_custom_ops,
                            .is_in_mid_step = true,
                            .slice = other->slice};
    for (const struct open_span *from = other->stack; from < other->stack + other->depth; from++) {
        struct open_span *open = track_push(track, from->id);
        if (!open) break;
        open->is_op = from->is_op;
        open->op = from->op ? graph_get(&window->graph, from->id) : NULL;
        if (open->op) open->op->track = track;
        open->call = rest_of(window, from->call);
        if (is_python_call(open->call.category)) track->first_call = now;
    }
    if (!other->wait.start) return;
    track->wait = other->wait;
    track->wait.start = track->wait.explained_until = now;
    window->open_waits++;
}

void window_timeline_begin(struct timeline *window, const struct timeline *program,
                           uint64_t origin) {
    window->is_window = true;
    window->pid = program->pid;
    window->now = program->now;
    window->paused_at = earlier(origin, program->now);
    window->process = (struct process_use){.statm = program->process.statm,
                                           .window_start = program->now,
                                           .active_at = program->now,
                                           .pool_bytes = program->process.pool_bytes};
    copy_words(&window->process.pool_blocks, &program->process.pool_blocks);
    memory_copy_blocks(&window->memory, &program->memory, window->now);
    gpu_pools_copy(&window->memory, &program->memory);
    copy_operators(window, program);
    window->track_count = program->track_count;
    for (size_t i = 0; i < program->track_count; i++)
        copy_track(window, &window->tracks[i], &program->tracks[i]);
}

static void free_stack(struct open_span *stack, size_t depth) {
    while (depth--) span_free_causes(&stack[depth].call);
    heap_free(stack);
}

static void free_suspended(void *value) {
    struct suspended *calls = value;
    free_stack(calls->stack, calls->depth);
    heap_free(calls);
}

void window_timeline_clear(struct timeline *window) {
    for (size_t i = 0; i < window->track_count; i++)
        free_stack(window->tracks[i].stack, window->tracks[i].depth);
    for (struct late_call *call; (call = window->late_calls);) {
        window->late_calls = call->next;
        span_free_causes(&call->span);
        heap_free(call->waits);
        heap_free(call);
    }
    map_clear(&window->suspended, free_suspended);
    map_clear(&window->tasks, heap_free);
    map_clear(&window->samples, heap_free);
    map_clear(&window->async_ops, NULL);
    map_clear(&window->launched, NULL);
    map_clear(&window->process.pool_blocks, NULL);
    step_times_clear(&window->steps);
    graph_clear(&window->graph);
    memory_clear(&window->memory);
}
