/* Live bytes by owner, and each owner's share at the peak.
 *
 * A new peak copies nothing. It starts a new epoch, and an owner saves its share the first time
 * that it changes afterwards. */
#ifndef MXPROF_USAGE_H
#define MXPROF_USAGE_H

#include "base/map.h"

struct usage {
    uint64_t live, peak, epoch;
    struct map owners;
};

struct owner {
    struct usage *usage;
    uint32_t src, layer;
    uint64_t live, saved, saved_in_epoch;
};

static inline struct owner *usage_owner(struct usage *usage, uint32_t src, uint32_t layer) {
    struct owner *owner =
        map_obtain(&usage->owners, ((uint64_t)src << 32 | layer) + 1, sizeof *owner);
    if (!owner) return NULL;
    owner->usage = usage;
    owner->src = src;
    owner->layer = layer;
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
