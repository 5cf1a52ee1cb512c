/* How long a thread sleeps in the gaps between its recorded calls. The times are those that the
 * calls' records were stamped with, so a short gap costs no reading of any clock. */
#ifndef MXPROF_GAPS_H
#define MXPROF_GAPS_H

#include <stdbool.h>
#include <stdint.h>

/* Returns the time asleep since the thread's last call began or ended. */
uint64_t gaps_call_begins(uint64_t now);
/* `cpu` is the thread's CPU time, where the caller has just read it, or else 0. */
void gaps_call_ends(uint64_t now, uint64_t cpu);

/* No gap reaches back before `now`, on any thread. */
void gaps_resume(uint64_t now);
void gaps_reset_in_child(void);

#endif
