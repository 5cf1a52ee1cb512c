#include "write/endings.h"

#include <stdlib.h>

#include "warn.h"
#include "write/collector.h"

#define DYING_PATIENCE (10 * SECOND)

static _Atomic int declared; /* the ending that the program itself chose */
static atomic_bool is_dying; /* of a signal */
static atomic_bool is_final; /* the process may vanish at any moment */

void endings_reset_in_child(void) {
    declared = END_NONE;
    is_dying = is_final = false;
}

/* Unprofiled, the signal would have killed this thread already. It must not exit first. */
static void yield_to_signal(void) {
    for (uint64_t deadline = clock_now() + DYING_PATIENCE; is_dying && clock_now() < deadline;)
        clock_sleep(MILLISECOND);
}

void mxp_flush(void) {
    if (!collector_flush())
        warn_user("the trace's writer has not answered for seconds, so the program goes on without "
                  "its latest events. Its disk has stalled or it is starved of CPU: set "
                  "MXPROF_OUTPUT to a local disk, or record less with MXPROF_STEPS");
}

static void end(enum ending ending, int status, bool final) {
    if (!collector_is_running()) return;
    is_final = final;
    yield_to_signal();
    declared = ending;
    collector_set_ending(ending, status);
    mxp_flush();
    yield_to_signal();
}

void mxp_end(enum ending ending, int status) {
    end(ending, status, ending == END_OS_EXIT || ending == END_EXEC);
}

static void at_exit(int status, void *unused) {
    (void)unused;
    end(declared == END_EXCEPTION ? END_EXCEPTION : END_EXIT, status & 0xff, true);
}

bool endings_watch_exit(void) {
    return on_exit(at_exit, NULL) == 0;
}

static void at_signal(int number);

static bool is_handled_here(int number) {
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 && current.sa_handler == at_signal;
}

bool mxp_is_fatal(int number) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return is_handled_here(number) && !sigismember(&blocked, number);
}

/* Does nothing here but ask the writer's threads, wait, and die of the same signal. */
static void at_signal(int number) {
    /* A later handler is calling the one that it replaced, which it would not for the default. */
    if (!is_handled_here(number)) return;
    int saved_errno = errno;
    if (atomic_exchange(&is_dying, true)) {
        yield_to_signal();
    } else {
        if (!is_final) collector_set_ending(END_SIGNAL, number);
        collector_flush();
    }
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    errno = saved_errno;
}

void mxp_watch_signals(void) {
    static const int fatal[] = {SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGABRT,
                                SIGALRM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU};
    /* The kernel drops these for a container's first process, unless it has a handler. */
    if (getpid() == 1) return;
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction current, ours = {.sa_handler = at_signal, .sa_flags = SA_ONSTACK};
        sigfillset(&ours.sa_mask);
        if (sigaction(fatal[i], NULL, &current) == 0 && current.sa_handler == SIG_DFL)
            sigaction(fatal[i], &ours, NULL);
    }
}
