/* A window of `mxprof record` has a timeline of its own, so that the program's peaks, totals and
 * pauses are as without it. */
#ifndef MXPROF_WINDOW_TIMELINE_H
#define MXPROF_WINDOW_TIMELINE_H

#include "model/timeline.h"

/* Gives an empty timeline what the program's knows now: the threads, the live memory, and the calls
 * and operators that have yet to end. Those count from now. It is paused since `origin`. */
void window_timeline_begin(struct timeline *window, const struct timeline *program,
                           uint64_t origin);
/* Frees what it holds. */
void window_timeline_clear(struct timeline *window);

#endif
