#ifndef MXPROF_THREADS_H
#define MXPROF_THREADS_H

#include <pthread.h>
#include <signal.h>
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

/* Starts a detached thread that never receives the program's signals. */
static inline bool thread_start(void *(*run)(void *), void *argument, const char *name) {
    pthread_t thread;
    sigset_t before = signals_block();
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    signals_restore(&before);
    if (!started) return false;
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return true;
}

#endif
