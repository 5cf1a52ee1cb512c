/* Explains a wait by walking its critical path backwards through the graph. */
#ifndef MXPROF_CRITICAL_PATH_H
#define MXPROF_CRITICAL_PATH_H

#include "model/timeline.h"

/* Adds the causes of a wait that has ended to its blocking call, which may be NULL. */
void critical_path_explain(struct graph *graph, struct span *blocking, struct wait *wait);
/* The same for a thread's open wait, as far as it has come. */
void critical_path_explain_so_far(struct graph *graph, struct track *track);

#endif
