#ifndef MXPROF_THREADS_H
#define MXPROF_THREADS_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Returns the mask to restore. */
static inline sigset_t signals_block(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static inline void signals_restore(const sigset_t *before) {
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

struct thread {
    const char *name;
    void (*run)(void);
};

/* Starts a detached thread that never receives the program's signals. `thread` must be static. */
bool thread_start(const struct thread *thread);
/* The same, for a thread that never ends. */
bool thread_start_permanent(const struct thread *thread);

/* Whether it is one of those. */
bool thread_is_ours(unsigned tid);

/* Call this on a process's first thread, to learn later that the program's threads are gone. */
void threads_watch_program(void);
/* Whether that thread has ended. */
bool threads_may_outlive_program(void);
/* Whether only the agent's permanent threads keep the process alive. */
bool threads_outlive_program(void);

#endif
