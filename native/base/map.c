#include "base/map.h"

#include "base/hash.h"
#include "base/heap.h"

static struct map_slot *slot_for(const struct map *map, uint64_t key) {
    size_t mask = map->capacity - 1, index = hash_word(key) & mask;
    while (map->slots[index].key && map->slots[index].key != key) index = (index + 1) & mask;
    return &map->slots[index];
}

enum { LEAST_CAPACITY = 16, KEPT_CAPACITY = 4096 };

static bool resize(struct map *map, size_t capacity) {
    struct map other = {heap_take(capacity * sizeof *other.slots), capacity, map->count};
    if (!other.slots) return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key) *slot_for(&other, map->slots[i].key) = map->slots[i];
    heap_free(map->slots);
    *map = other;
    return true;
}

static bool grow(struct map *map) {
    return resize(map, map->capacity ? map->capacity * 2 : LEAST_CAPACITY);
}

bool map_trim(struct map *map) {
    size_t capacity = map->capacity;
    while (capacity > KEPT_CAPACITY && capacity > 8 * map->count) capacity /= 2;
    return capacity < map->capacity && resize(map, capacity);
}

void *map_get(const struct map *map, uint64_t key) {
    return map->count && key ? slot_for(map, key)->value : NULL;
}

bool map_put(struct map *map, uint64_t key, void *value) {
    if (!key || (map->count * 2 >= map->capacity && !grow(map))) return false;
    struct map_slot *slot = slot_for(map, key);
    map->count += !slot->key;
    *slot = (struct map_slot){key, value};
    return true;
}

void *map_obtain(struct map *map, uint64_t key, size_t size) {
    void *value = map_get(map, key);
    if (value) return value;
    value = heap_take(size);
    if (value && map_put(map, key, value)) return value;
    heap_free(value);
    return NULL;
}

void *map_remove(struct map *map, uint64_t key) {
    if (!map->count || !key) return NULL;
    struct map_slot *slot = slot_for(map, key);
    if (!slot->key) return NULL;
    void *value = slot->value;
    /* Shift later entries back over the hole, so that no tombstones pile up. */
    size_t mask = map->capacity - 1, hole = (size_t)(slot - map->slots);
    for (size_t i = (hole + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
        size_t home = hash_word(map->slots[i].key) & mask;
        if (((i - home) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole] = (struct map_slot){0, NULL};
    map->count--;
    return value;
}

void *map_next(const struct map *map, size_t *position) {
    while (*position < map->capacity) {
        struct map_slot *slot = &map->slots[(*position)++];
        if (slot->key) return slot->value;
    }
    return NULL;
}

void map_remove_if(struct map *map, bool (*dispose)(void *value, void *context), void *context) {
    for (size_t i = 0; i < map->capacity; i++) /* another may move into a place that is freed */
        while (map->slots[i].key && dispose(map->slots[i].value, context))
            map_remove(map, map->slots[i].key);
    map_trim(map);
}

size_t map_largest(const struct map *map, uint64_t (*size_of)(const void *), const void **largest,
                   size_t limit) {
    size_t count = 0;
    const void *value;
    for (size_t position = 0; (value = map_next(map, &position));) {
        uint64_t size = size_of(value);
        size_t place = count;
        for (; place && size_of(largest[place - 1]) < size; place--)
            largest[place] = largest[place - 1];
        largest[place] = value;
        count += size && count < limit;
    }
    return count;
}

void map_clear(struct map *map, void (*release)(void *)) {
    for (size_t i = 0; release && i < map->capacity; i++)
        if (map->slots[i].key) release(map->slots[i].value);
    heap_free(map->slots);
    *map = (struct map){0};
}
