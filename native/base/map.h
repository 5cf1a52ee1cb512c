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

/* About what a value costs besides its own size: its header on the heap, and three slots. */
enum { MAP_ROOM_OF_VALUE = 8 + 3 * sizeof(struct map_slot) };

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
/* Removes the values for which `dispose` returns true, and trims. It may be asked twice of one. */
void map_remove_if(struct map *map, bool (*dispose)(void *value, void *context), void *context);
/* Shrinks a large map that is mostly empty, and says whether it did. */
bool map_trim(struct map *map);
/* Start with *position at 0. Returns NULL after the last value. */
void *map_next(const struct map *map, size_t *position);
/* Puts the values of the largest sizes above 0, at most `limit` of them, in order into `largest`,
 * which has room for one more. Returns how many. */
size_t map_largest(const struct map *map, uint64_t (*size_of)(const void *), const void **largest,
                   size_t limit);
/* Empties the map, and calls `release` on each value unless it is NULL. */
void map_clear(struct map *map, void (*release)(void *));

#endif
