/* The bytes that MXNet's pools have taken from each GPU, live or idle. */
#ifndef MXPROF_GPU_POOLS_H
#define MXPROF_GPU_POOLS_H

#include "model/timeline.h"

void gpu_pool_changes(struct timeline *timeline, struct track *track, const struct record *record);
void gpu_runs_out_of_memory(struct timeline *timeline, struct track *track,
                            const struct record *record, uint64_t free_bytes);
void gpu_pools_copy(struct memory *memory, const struct memory *other);

#endif
