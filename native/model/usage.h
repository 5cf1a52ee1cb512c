/* Live bytes by owner, and each owner's share at the peak.
 *
 * A new peak copies nothing. It starts a new epoch, and an owner saves its share the first time
 * that it changes afterwards. */
#ifndef MXPROF_USAGE_H
#define MXPROF_USAGE_H

#include "base/hash.h"
#include "base/map.h"

struct usage {
    uint64_t live, peak, epoch;
    struct map owners;
    size_t owners_kept; /* when the idle ones were last forgotten */
};

/* `stack` is a stack, and the rest are text ids. Each usage tells owners apart by some of them. */
struct owner_key {
    uint32_t src, layer, stack, operator_name;
};

struct owner {
    struct usage *usage;
    struct owner_key key;
    uint64_t live, saved, saved_in_epoch;
    /* These are for held.c. */
    uint64_t written;
    struct owner *next_changed;
    bool is_changed;
};

static inline uint64_t owner_hash(struct owner_key key) {
    return hash_pair((uint64_t)key.src << 32 | key.layer,
                     (uint64_t)key.stack << 32 | key.operator_name) |
           1;
}

static inline struct owner *usage_owner(struct usage *usage, struct owner_key key) {
    struct owner *owner = map_obtain(&usage->owners, owner_hash(key), sizeof *owner);
    if (!owner) return NULL;
    owner->usage = usage;
    owner->key = key;
    return owner;
}

static inline uint64_t owner_at_peak(const struct owner *owner) {
    return owner->saved_in_epoch == owner->usage->epoch ? owner->saved : owner->live;
}

static inline void owner_change(struct owner *owner, int64_t bytes) {
    owner->saved = owner_at_peak(owner);
    owner->saved_in_epoch = owner->usage->epoch;
    owner->live += (uint64_t)bytes;
    owner->usage->live += (uint64_t)bytes;
}

/* True where the bytes now live are a new peak. */
static inline bool usage_observe(struct usage *usage) {
    if (usage->live <= usage->peak) return false;
    usage->peak = usage->live;
    usage->epoch++;
    return true;
}

#endif
