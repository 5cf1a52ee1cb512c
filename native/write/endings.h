/* The last write, however the process ends. */
#ifndef MXPROF_ENDINGS_H
#define MXPROF_ENDINGS_H

#include <stdbool.h>

bool endings_watch_exit(void);
void endings_reset_in_child(void);

#endif
