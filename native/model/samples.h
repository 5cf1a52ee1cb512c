/* A sample stands until its thread's next one, so it is complete only then. */
#ifndef MXPROF_SAMPLES_H
#define MXPROF_SAMPLES_H

#include "model/timeline.h"

void samples_add(struct timeline *timeline, const struct record *record);
void samples_end_all(struct timeline *timeline, uint64_t time);

#endif
