/* Hooks in the engine's virtual table: every push, and every wait. */
#ifndef MXPROF_ENGINE_H
#define MXPROF_ENGINE_H

#include <stdbool.h>

/* Arranges for the hooks to go in when MXNet first uses its engine. */
bool engine_hook(void (*on_refusal)(void));

/* An operator is starting on this thread, so the next push is not part of an earlier one. */
void engine_forget_push(void);

#endif
