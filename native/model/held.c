#include "model/held.h"

#include "base/heap.h"

/* A change comes late by as many as there are queued operators. */
enum { FIRST_CAPACITY = 256, MAX_QUEUED = 1 << 15, MAX_BEHIND_LONG_QUEUE = 1 << 17 };

static bool is_before(const struct held_change *one, const struct held_change *other) {
    return ((unsigned __int128)one->time << 64 | one->serial) <
           ((unsigned __int128)other->time << 64 | other->serial);
}

static void move_up(struct held_change *queue, size_t place, const struct held_change *change) {
    for (; place && is_before(change, &queue[(place - 1) / 2]); place = (place - 1) / 2)
        queue[place] = queue[(place - 1) / 2];
    queue[place] = *change;
}

/* The last change is among the latest, so the hole goes all the way down before it is filled. */
static struct held_change take_first(struct held *held) {
    struct held_change *queue = held->queue, first = queue[0], last = queue[--held->count];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < held->count; place = child) {
        child += child + 1 < held->count && is_before(&queue[child + 1], &queue[child]);
        queue[place] = queue[child];
    }
    move_up(queue, place, &last);
    return first;
}

/* A step that is like the one before writes nothing. */
static void end_step(struct held_device *device, struct sink *sink, uint64_t time) {
    struct held_step step = {.time = time, .peak = device->step_peak, .device = device->name};
    for (struct owner *owner = device->changed; owner; owner = owner->next_changed) {
        owner->is_changed = false;
        if (owner->live == owner->written) continue;
        if (step.line_count == MAX_HELD_LINES) {
            sink->held(sink, &step);
            step.line_count = 0;
        }
        step.lines[step.line_count++] = (struct held_line){owner->key.src, owner->live};
        owner->written = owner->live;
    }
    if (step.line_count || step.peak != device->written_peak) sink->held(sink, &step);
    device->changed = NULL;
    device->written_peak = step.peak;
    device->step_peak = device->usage.live;
}

static void change_test(struct held *held, const struct held_change *change) {
    struct usage *usage = &held->of_test;
    if (change->bytes > 0 && change->test != held->test) {
        held->test = change->test;
        map_clear(&usage->owners, heap_free);
        *usage = (struct usage){0};
    }
    struct owner *line = change->test == held->test ? usage_owner(usage, change->owner->key) : NULL;
    if (!line || (int64_t)line->live + change->bytes < 0) return;
    owner_change(line, change->bytes);
    usage_observe(usage);
}

static uint64_t share_of_peak(const void *owner) {
    return owner_at_peak(owner);
}

static void end_test(const struct held *held, struct sink *sink, uint64_t time) {
    struct held_step end = {.time = time, .peak = held->of_test.peak, .test = held->test};
    const void *largest[MAX_HELD_LINES + 1];
    end.line_count = map_largest(&held->of_test.owners, share_of_peak, largest, MAX_HELD_LINES);
    for (size_t i = 0; i < end.line_count; i++) {
        const struct owner *line = largest[i];
        end.lines[i] = (struct held_line){line->key.src, owner_at_peak(line)};
    }
    sink->held(sink, &end);
}

static void apply(struct held *held, struct sink *sink, struct held_change change) {
    struct owner *owner = change.owner;
    bool is_ordered = !held->unordered_until;
    if (!owner && change.time > held->unordered_until) held->unordered_until = 0;
    if (!owner && change.test) {
        if (change.test == held->test) end_test(held, sink, change.time);
    } else if (!owner) {
        for (struct held_device *device = held->devices; device; device = device->next) {
            if (!is_ordered) device->step_peak = 0;
            end_step(device, sink, change.time);
        }
    } else {
        struct held_device *device = (struct held_device *)owner->usage;
        owner_change(owner, change.bytes);
        if (change.test) change_test(held, &change);
        if (change.is_recorded && is_ordered) {
            usage_observe(&device->usage);
            device->step_peak = later(device->step_peak, device->usage.live);
        }
        if (owner->is_changed) return;
        owner->is_changed = true;
        owner->next_changed = device->changed;
        device->changed = owner;
    }
}

static void resize(struct held *held, size_t capacity) {
    struct held_change *queue = heap_resize(held->queue, capacity * sizeof *queue);
    if (queue) held->queue = queue, held->capacity = capacity;
}

void held_trim(struct held *held) {
    if (held->capacity > MAX_QUEUED && held->count <= MAX_QUEUED) resize(held, MAX_QUEUED);
}

void held_add(struct held *held, struct sink *sink, struct held_change change) {
    if (held->is_resting) {
        apply(held, sink, change);
        return;
    }
    size_t limit = held->has_long_queue ? MAX_BEHIND_LONG_QUEUE : MAX_QUEUED;
    if (held->count == held->capacity && held->capacity < limit)
        resize(held, held->capacity ? 2 * held->capacity : FIRST_CAPACITY);
    if (!held->capacity) return;
    if (held->count == held->capacity) apply(held, sink, take_first(held));
    change.serial = ++held->last_serial;
    move_up(held->queue, held->count++, &change);
}

void held_settle(struct held *held, struct sink *sink, uint64_t time) {
    while (held->count && held->queue[0].time <= time) apply(held, sink, take_first(held));
}
