#include "model/memory.h"

#include "base/heap.h"

#define COALESCE_WITHIN MILLISECOND
enum { MAX_STACK_OWNERS = 16384, MAX_IDLE_OWNERS = 2048 };

struct block {
    struct device *device;
    struct owner *owner, *stack_owner, *held_owner;
    uint64_t size, asked;
    uint32_t late_frees, test;
};

static void write_sample(struct memory *memory, const struct byte_counter *bytes,
                         struct sample sample) {
    memory->sink->counter(memory->sink, &bytes->counter, sample.time, (int64_t)sample.bytes);
}

static void close_window(struct memory *memory, struct byte_counter *bytes) {
    if (!bytes->window_start) return;
    if (bytes->highest.bytes > bytes->last.bytes) write_sample(memory, bytes, bytes->highest);
    write_sample(memory, bytes, bytes->last);
    bytes->window_start = 0;
}

static void add_sample(struct memory *memory, struct byte_counter *bytes, struct sample sample) {
    if (sample.time >= bytes->window_start + COALESCE_WITHIN) close_window(memory, bytes);
    if (!bytes->window_start || sample.bytes > bytes->highest.bytes) bytes->highest = sample;
    if (!bytes->window_start) bytes->window_start = sample.time;
    bytes->last = sample;
}

void memory_observe_pool(struct memory *memory, struct device *device, uint64_t now) {
    if (!memory->is_recorded || !(device->reserved || device->peak_reserved)) return;
    device->peak_reserved = later(device->peak_reserved, device->reserved);
    add_sample(memory, &device->pool, (struct sample){now, device->reserved});
}

/* Call before the live bytes or the recording state change. */
static void accrue_stats(const struct memory *memory, struct device *device, uint64_t now) {
    if (memory->is_recorded && device->stats.count && now > device->stats.until) {
        device->stats.ns += now - device->stats.until;
        device->stats.byte_ns += (double)device->usage.live * (double)(now - device->stats.until);
    }
    device->stats.until = later(device->stats.until, now);
}

static void observe(struct memory *memory, struct device *device, uint64_t now) {
    if (!memory->is_recorded) return;
    struct sample sample = {now, device->usage.live};
    if (usage_observe(&device->usage)) device->peak_time = now;
    usage_observe(&device->by_stack);
    device->stats.min =
        device->stats.count++ ? earlier(device->stats.min, sample.bytes) : sample.bytes;
    device->stats.max = later(device->stats.max, sample.bytes);
    add_sample(memory, &device->live, sample);
}

struct device *memory_device(struct memory *memory, uint32_t packed) {
    struct device *device = map_obtain(&memory->devices, (uint64_t)packed + 1, sizeof *device);
    if (device && !device->name) {
        device->name = device_text("", packed);
        device->held = (struct held_device){.name = device->name, .next = memory->held.devices};
        memory->held.devices = &device->held;
        device->pool.counter = (struct counter){text_fixed("Device Pool"),
                                                device_text("Pool: ", packed), text_fixed("bytes")};
        device->live.counter = (struct counter){
            text_fixed("Device Storage"), device_text("Memory: ", packed), text_fixed("bytes")};
    }
    return device;
}

static void change(struct memory *memory, const struct block *block, int64_t bytes, uint64_t now,
                   uint64_t asked) {
    asked = later(asked, block->asked);
    if (block->held_owner)
        held_add(&memory->held, memory->sink,
                 (struct held_change){.time = asked,
                                      .bytes = bytes,
                                      .owner = block->held_owner,
                                      .test = block->test,
                                      .is_recorded = asked < memory->recorded_until});
    accrue_stats(memory, block->device, now);
    owner_change(block->owner, bytes);
    owner_change(block->stack_owner, bytes);
    observe(memory, block->device, now);
    struct costs *costs = map_get(&memory->tests, block->test);
    struct owner *line =
        costs ? usage_owner(&costs->memory, (struct owner_key){.src = block->owner->key.src})
              : NULL;
    if (!line) return;
    owner_change(line, bytes);
    usage_observe(line->usage);
}

static struct owner *owner_by_stack(struct usage *usage, const struct origin *origin,
                                    uint32_t operator_name) {
    struct owner_key key = {
        .layer = origin->layer, .stack = origin->stack, .operator_name = operator_name};
    /* Stacks alone are bounded, but not their products with layers. */
    if (usage->owners.count >= MAX_STACK_OWNERS && !map_get(&usage->owners, owner_hash(key)))
        key = (struct owner_key){.stack = origin->stack};
    return usage_owner(usage, key);
}

void memory_allocate(struct memory *memory, const struct record *record,
                     const struct origin *origin, uint32_t operator_name, uint64_t asked) {
    struct device *device = record->value ? memory_device(memory, record->device) : NULL;
    if (!device) return;
    costs_of(&memory->tests, origin->test);
    struct owner *owner =
        usage_owner(&device->usage, (struct owner_key){.src = origin->src, .layer = origin->layer});
    struct owner *stack_owner = owner_by_stack(&device->by_stack, origin, operator_name);
    struct block *block =
        owner && stack_owner ? map_obtain(&memory->blocks, record->id, sizeof *block) : NULL;
    if (!block) return;
    /* MXNet reports a free after the fact, so another thread may get the address first. */
    if (block->size) change(memory, block, -(int64_t)block->size, record->time, asked);
    struct owner_key line = {.src = origin->src};
    bool may_have_lost_free = memory->lost_records_at && block->asked <= memory->lost_records_at;
    *block = (struct block){
        .device = device,
        .owner = owner,
        .stack_owner = stack_owner,
        /* Scratch space is the engine's. Which of its copies grows depends on all earlier work.
         * What a CustomOp's body makes has no place in the program's order. */
        .held_owner =
            record->detail || origin->custom ? NULL : usage_owner(&device->held.usage, line),
        .size = record->value,
        .asked = asked,
        .late_frees = block->size && !may_have_lost_free ? block->late_frees + 1 : 0,
        .test = origin->test,
    };
    change(memory, block, (int64_t)block->size, record->time, asked);
}

void memory_free(struct memory *memory, const struct record *record, uint64_t asked) {
    struct block *block = map_get(&memory->blocks, record->id);
    if (!block) return; /* allocated before a fork, or before the agent came */
    if (block->late_frees) {
        block->late_frees--;
        return;
    }
    change(memory, block, -(int64_t)block->size, record->time, asked);
    heap_free(map_remove(&memory->blocks, record->id));
}

void memory_mark_end(struct memory *memory, uint64_t time, uint32_t test) {
    if (memory->is_recorded)
        held_add(&memory->held, memory->sink, (struct held_change){.time = time, .test = test});
}

/* What is held already counts for the peak. A new file must also be told of every line. */
static void count_held(struct memory *memory, struct device *device, uint64_t now,
                       bool is_new_file) {
    struct held_change nothing = {.time = now, .is_recorded = memory->is_recorded};
    for (size_t position = 0; (nothing.owner = map_next(&device->held.usage.owners, &position));) {
        held_add(&memory->held, memory->sink, nothing);
        if (!is_new_file) return;
        nothing.owner->written = 0;
    }
}

void memory_set_recorded(struct memory *memory, bool is_recorded, uint64_t now) {
    if (is_recorded == memory->is_recorded) return;
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));)
        accrue_stats(memory, device, now);
    memory->is_recorded = is_recorded;
    memory->held.is_resting = false;
    memory->recorded_until = is_recorded ? UINT64_MAX : now;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        observe(memory, device, now);
        memory_observe_pool(memory, device, now);
        count_held(memory, device, now, false);
    }
}

static bool dispose_if_idle(void *value, void *unused) {
    const struct owner *owner = value;
    (void)unused;
    if (owner->live || owner_at_peak(owner)) return false;
    heap_free(value);
    return true;
}

static void forget_idle_owners(struct usage *usage) {
    if (usage->owners.count < 2 * usage->owners_kept + MAX_IDLE_OWNERS) return;
    map_remove_if(&usage->owners, dispose_if_idle, NULL);
    usage->owners_kept = usage->owners.count;
}

void memory_forget_idle_owners(struct memory *memory) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        forget_idle_owners(&device->usage);
        forget_idle_owners(&device->by_stack);
    }
}

void memory_flush(struct memory *memory) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        close_window(memory, &device->live);
        close_window(memory, &device->pool);
    }
}

void memory_forget_peaks(struct memory *memory, uint64_t now) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        device->usage.peak = device->by_stack.peak = device->held.usage.peak = 0;
        device->held.step_peak = device->held.written_peak = 0;
        count_held(memory, device, now, true);
        accrue_stats(memory, device, now);
        observe(memory, device, now);
        device->peak_reserved = 0;
        memory_observe_pool(memory, device, now);
    }
}

void memory_copy_totals(struct memory *memory, uint64_t now, struct mxp_total *rows,
                        size_t *count) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        if (!device->stats.count) continue;
        accrue_stats(memory, device, now);
        double average = device->stats.ns ? device->stats.byte_ns / (double)device->stats.ns
                                          : (double)device->stats.max;
        rows[(*count)++] = (struct mxp_total){.category = device->live.counter.category,
                                              .name = device->live.counter.name,
                                              .is_counter = true,
                                              .count = device->stats.count,
                                              .min = (int64_t)device->stats.min,
                                              .max = (int64_t)device->stats.max,
                                              .last = (int64_t)(average + 0.5)};
    }
}

void memory_reset_totals(struct memory *memory, uint64_t now) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        memset(&device->stats, 0, sizeof device->stats);
        device->stats.until = now;
    }
}

static uint32_t packed_device(const struct memory *memory, const struct device *device) {
    size_t slot = 0;
    while (!memory->devices.slots[slot].key || memory->devices.slots[slot].value != device) slot++;
    return (uint32_t)(memory->devices.slots[slot].key - 1);
}

struct device *memory_same_device(struct memory *memory, const struct memory *other,
                                  const struct device *device) {
    return memory_device(memory, packed_device(other, device));
}

void memory_copy_blocks(struct memory *memory, const struct memory *other, uint64_t now) {
    for (size_t slot = 0; slot < other->blocks.capacity; slot++) {
        if (!other->blocks.slots[slot].key) continue;
        const struct block *block = other->blocks.slots[slot].value;
        struct owner_key line = block->owner->key, stack = block->stack_owner->key;
        struct record record = {.time = now,
                                .id = other->blocks.slots[slot].key,
                                .value = block->size,
                                .detail = !block->held_owner,
                                .device = packed_device(other, block->device)};
        struct origin origin = {.src = line.src, .layer = line.layer, .stack = stack.stack};
        memory_allocate(memory, &record, &origin, stack.operator_name, now);
        held_settle(&memory->held, memory->sink, now);
        struct block *copy = map_get(&memory->blocks, record.id);
        if (copy) copy->late_frees = block->late_frees;
    }
}

static void free_device(void *value) {
    struct device *device = value;
    map_clear(&device->usage.owners, heap_free);
    map_clear(&device->by_stack.owners, heap_free);
    map_clear(&device->held.usage.owners, heap_free);
    heap_free(device);
}

void memory_clear(struct memory *memory) {
    map_clear(&memory->devices, free_device);
    map_clear(&memory->tests, costs_free);
    map_clear(&memory->blocks, heap_free);
    map_clear(&memory->pool_blocks, heap_free);
    map_clear(&memory->held.of_test.owners, heap_free);
    heap_free(memory->held.queue);
}
