#include "model/gpu_pools.h"

#include "base/heap.h"

/* A program that seeks the largest batch runs out again and again. */
enum { MAX_REPORTS = 20 };

struct pool_block {
    struct device *device;
    uint64_t size;
};

void gpu_pool_changes(struct timeline *timeline, struct track *track, const struct record *record) {
    struct memory *memory = &timeline->memory;
    struct pool_block *block = map_remove(&memory->pool_blocks, record->id);
    if (block) {
        block->device->reserved -= block->size;
        track->bytes_given_back += block->size;
        memory_observe_pool(memory, block->device, record->time);
        heap_free(block);
    }
    struct device *device = record->value ? memory_device(memory, record->device) : NULL;
    if (!device || !(block = map_obtain(&memory->pool_blocks, record->id, sizeof *block))) return;
    *block = (struct pool_block){device, record->value};
    device->reserved += block->size;
    memory_observe_pool(memory, device, record->time);
}

void gpu_runs_out_of_memory(struct timeline *timeline, struct track *track,
                            const struct record *record, uint64_t free_bytes) {
    struct memory *memory = &timeline->memory;
    const struct device *device = memory_device(memory, record->device);
    if (!device || !memory->is_recorded || memory->failures++ >= MAX_REPORTS) return;
    const struct op *op = track->depth ? track->stack[track->depth - 1].op : NULL;
    timeline->sink->out_of_memory(timeline->sink,
                                  &(struct out_of_memory){
                                      .time = record->time,
                                      .device = device->name,
                                      .operator_name = op && op_is_real(op) ? op->span.name : 0,
                                      .origin = op ? op->span.origin : record->origin,
                                      .requested = record->value,
                                      .reserved = device->reserved + track->bytes_given_back,
                                      .idle = track->bytes_given_back,
                                      .free = free_bytes,
                                      .total = record->id,
                                      .usage = &device->usage,
                                  });
}

void gpu_pools_copy(struct memory *memory, const struct memory *other) {
    for (size_t slot = 0; slot < other->pool_blocks.capacity; slot++) {
        struct map_slot entry = other->pool_blocks.slots[slot];
        if (!entry.key) continue;
        const struct pool_block *block = entry.value;
        struct device *device = memory_same_device(memory, other, block->device);
        struct pool_block *copy =
            device ? map_obtain(&memory->pool_blocks, entry.key, sizeof *copy) : NULL;
        if (!copy) continue;
        *copy = (struct pool_block){device, block->size};
        device->reserved += block->size;
    }
}
