/* The last write, however the process ends. */
#ifndef MXPROF_ENDINGS_H
#define MXPROF_ENDINGS_H

#include <stdbool.h>

bool endings_watch_exit(void);
/* Safe in signal handlers. The caller then dies of the signal. */
void endings_finish_for_signal(int number);
/* For a thread that has sent a fatal signal which it blocks itself. It returns if all threads do.
 */
void endings_await_signal(void);
void endings_reset_in_child(void);

#endif
