/* While the program leaves a fatal signal at its default, a handler finishes the trace first. */
#ifndef MXPROF_SIGNALS_H
#define MXPROF_SIGNALS_H

#include <signal.h>

/* As libc's, but they report that handler as SIG_DFL, and install it for SIG_DFL. So a library
 * that handles a signal only if nobody else does, as ncurses does, acts as without the agent. */
int signals_sigaction(int number, const struct sigaction *wanted, struct sigaction *before);
sighandler_t signals_signal(int number, sighandler_t wanted);
sighandler_t signals_sysv_signal(int number, sighandler_t wanted);

/* As libc's. A process that kills itself finishes the trace first, and then dies at once. */
int signals_kill(pid_t pid, int number);

/* Puts the real defaults back, until the next mxp_watch_signals(). */
void signals_unwatch(void);

#endif
