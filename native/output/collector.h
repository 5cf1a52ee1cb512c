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

const struct mxp_run *collector_run(void);

/* A window is a second recording, which the program's own does not feel. One thread calls these, in
 * this order. Once it is paused, only what has begun is followed. Closing it closes the file. */
struct trace_file;
struct window_state {
    uint64_t pending, dropped;
    bool has_open_spans, is_full;
};
bool collector_open_window(struct trace_file *file);
void collector_pause_window(void);
struct window_state collector_window_state(void);
void collector_close_window(void);

#endif
