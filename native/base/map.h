/* A hash map from non-zero words to pointers, for one thread at a time. All zeros is empty. */
#ifndef MXPROF_MAP_H
#define MXPROF_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_slot {
    uint64_t key;
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

void *map_get(const struct map *map, uint64_t key);
/* False where memory ran out. */
bool map_put(struct map *map, uint64_t key, void *value);
/* The value for `key`, made of `size` zero bytes if it is new. NULL where memory ran out. */
void *map_obtain(struct map *map, uint64_t key, size_t size);
void *map_remove(struct map *map, uint64_t key);
/* Start with *position at 0. Returns NULL after the last value. */
void *map_next(const struct map *map, size_t *position);
/* Puts the values of the largest sizes above 0, at most `limit` of them, in order into `largest`,
 * which has room for one more. Returns how many. */
size_t map_largest(const struct map *map, uint64_t (*size_of)(const void *), const void **largest,
                   size_t limit);
/* Empties the map, and calls `release` on each value unless it is NULL. */
void map_clear(struct map *map, void (*release)(void *));

#endif
