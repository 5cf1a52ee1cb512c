/* Extra tracks, for spans that cannot nest on a thread's own. */
#ifndef MXPROF_LANES_H
#define MXPROF_LANES_H

#include "record/device_time.h"

enum lane_kind {
    LANE_STEPS,
    LANE_TESTS,
    LANE_ASYNC,
    LANE_TASKS,
    LANE_GREENLETS,
    LANE_STACKS,
    LANE_STREAMS,
    LANE_KINDS
};
enum { LANES_OF_A_KIND = 10000, FIRST_LANE_TID = 5000000 };
enum {
    STACKS_LANE_TID = FIRST_LANE_TID + LANE_STACKS * LANES_OF_A_KIND,
    FIRST_STREAM_TID = FIRST_LANE_TID + LANE_STREAMS * LANES_OF_A_KIND
};
_Static_assert(MAX_GPUS *STREAMS_OF_GPU <= LANES_OF_A_KIND, "each stream has a lane");

struct lanes {
    uint64_t free_from[LANE_KINDS][LANES_OF_A_KIND];
};

/* The tid of a lane that is free from `start`, or 0 where there is none. */
static inline uint32_t lane_take(struct lanes *lanes, enum lane_kind kind, uint64_t start) {
    for (uint32_t lane = 0; lane < LANES_OF_A_KIND; lane++) {
        if (lanes->free_from[kind][lane] > start) continue;
        lanes->free_from[kind][lane] = UINT64_MAX;
        return FIRST_LANE_TID + (uint32_t)kind * LANES_OF_A_KIND + lane;
    }
    return 0;
}

static inline void lane_release(struct lanes *lanes, uint32_t tid, uint64_t end) {
    uint32_t lane = tid - FIRST_LANE_TID;
    if (tid >= FIRST_LANE_TID)
        lanes->free_from[lane / LANES_OF_A_KIND][lane % LANES_OF_A_KIND] = end;
}

const char *lane_name(uint32_t tid);

#endif
