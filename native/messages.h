/* What the agent says on stderr. A thread of its own writes it, so that a full pipe holds up
 * neither the program nor the writer. */
#ifndef MXPROF_MESSAGES_H
#define MXPROF_MESSAGES_H

#include <stdbool.h>

/* Queues one "mxprof: warning: ..." line, with control characters replaced. It does no I/O. */
void warn_user(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Starts writing what is queued. The caller must share the program's descriptors. False if
 * no thread could be started: the text then stays queued. */
bool messages_send(void);
/* Also waits until it is written, unless stderr is stalled. */
void messages_flush(void);

#endif
