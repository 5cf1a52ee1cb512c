#include "stacks/cells.h"

#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"

/* An entry is one word, so that it is read and written whole: a tag, the number and the lines. */
typedef _Atomic uint64_t entry;
enum { SLOTS = 1 << 14, PROBES = 8, NUMBER_BITS = 20, LINE_BITS = 12, TAG_SHIFT = 32 };

static entry entries[SLOTS];

static uint64_t hash_of(const char *filename) {
    return hash_bytes(0, filename, strlen(filename)) | 1ull << TAG_SHIFT;
}

/* The slot that has this hash, or else an empty one, or else one to overwrite. */
static entry *slot_for(uint64_t hash) {
    for (size_t i = 0; i < PROBES; i++) {
        entry *slot = &entries[(hash + i) % SLOTS];
        uint64_t word = *slot;
        if (!word || word >> TAG_SHIFT == hash >> TAG_SHIFT) return slot;
    }
    return &entries[hash % SLOTS];
}

void mxp_name_cell(const char *filename, uint32_t number, uint32_t lines_before) {
    uint64_t hash = hash_of(filename);
    bool fits = number < 1 << NUMBER_BITS && lines_before < 1 << LINE_BITS;
    *slot_for(hash) =
        hash >> TAG_SHIFT << TAG_SHIFT | (fits ? number << LINE_BITS | lines_before : 0);
}

struct cell cell_of(const char *filename, const char *function) {
    uint64_t hash = hash_of(filename), word = *slot_for(hash);
    /* Every `%%time` cell has this one file name, and its functions outlive it. */
    bool may_be_older =
        strncmp(filename, "<timed ", strlen("<timed ")) == 0 && strcmp(function, "<module>") != 0;
    if (word >> TAG_SHIFT != hash >> TAG_SHIFT || may_be_older) return (struct cell){0};
    return (struct cell){(uint32_t)word >> LINE_BITS, (uint32_t)word & ((1 << LINE_BITS) - 1)};
}
