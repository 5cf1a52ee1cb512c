/* Child processes that a signal ended. SIGKILL or a crash leaves a child no time to say so itself.
 */
#ifndef MXPROF_CHILDREN_H
#define MXPROF_CHILDREN_H

#include "output/sink.h"

/* These two are safe in a signal handler. A pid of 0 or less stands for a group. */
void children_note_signal_sent(int pid, int signal_number);
void children_note_death(int pid, int signal_number);

/* Hands over the deaths since the last call, and that of a child which nobody has waited for. A
 * window gets them too, from its start on. That is 0 for the program's own timeline. */
void children_report(struct sink *sink, uint64_t window_start);

#endif
