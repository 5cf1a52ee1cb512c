/* The thread that drains the rings into the timeline, and hands the sink's text to the flusher. */
#ifndef MXPROF_COLLECTOR_H
#define MXPROF_COLLECTOR_H

#include "model/timeline.h"

bool collector_start(const struct mxp_run *run);

/* These three are safe in signal handlers. */
bool collector_is_running(void);
/* Once the end is imminent, the file changes only on request, so that death finds it whole. */
void collector_set_ending(enum ending ending, int status, bool is_imminent);
/* Waits, for a bounded time, until all that was recorded is in the file. */
bool collector_flush(void);

/* Gives the calling thread the timeline, brought up to now, or NULL where none is kept. */
struct timeline *collector_lock(void);
void collector_unlock(void);

#endif
