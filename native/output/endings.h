/* The last write, however the process ends. */
#ifndef MXPROF_ENDINGS_H
#define MXPROF_ENDINGS_H

#include <stdbool.h>

bool endings_watch(void);
/* Safe in signal handlers. The caller then dies of the signal. */
void endings_finish_for_signal(int number);
/* Also safe there. Writes that a signal ends the process, and with 0 takes that back. */
void endings_expect_signal(int number);

#endif
