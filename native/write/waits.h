/* Explains a wait by walking its critical path backwards through the graph. */
#ifndef MXPROF_WAITS_H
#define MXPROF_WAITS_H

#include "write/graph.h"

/* Adds to `causes` what took the time from `start` to `end`, at which `last` was done or began.
 * A wait on everything depends on everything. */
void wait_explain(struct graph *graph, uint64_t last, bool on_everything, uint64_t start,
                  uint64_t end, struct map *causes);

#endif
