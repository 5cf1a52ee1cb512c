/* Keeps the model small over a long run, by dropping what no result can depend on any more. */
#ifndef MXPROF_UPKEEP_H
#define MXPROF_UPKEEP_H

#include "model/timeline.h"

/* Call it about ten times a second. */
void upkeep_run(struct timeline *timeline);

#endif
