/* The thread that reads the marks which the GPUs have reached, and tells the writer their times. */
#ifndef MXPROF_RESOLVER_H
#define MXPROF_RESOLVER_H

#include <stdbool.h>

/* Opens the driver and starts the thread, the first time. False where timing is not possible. */
bool resolver_start(void);
/* Whether any operator has been on a GPU. */
bool resolver_is_needed(void);

/* Waits a moment, until what the GPUs have finished by now is in the rings. It does not call the
 * driver, and is safe in signal handlers. */
void resolver_catch_up(void);

#endif
