/* Many durations in a few bins, each with its mean. The bins follow the values, so they are narrow
 * where there are many, and an outlier keeps its own. */
#ifndef MXPROF_DURATIONS_H
#define MXPROF_DURATIONS_H

#include "base/clock.h"

enum { MAX_BINS = 16 };

struct durations {
    uint64_t longest;
    uint32_t slowest, bin_count; /* the first is the index of the longest */
    struct bin {
        double ns;
        uint64_t count;
    } bins[MAX_BINS + 1]; /* in order */
};

void durations_add(struct durations *durations, uint64_t ns, uint32_t index);
void durations_join(struct durations *durations, const struct durations *more);
void durations_limit(struct durations *durations, size_t bin_count);
/* 0 where there are none. */
double durations_median(const struct durations *durations);

#endif
