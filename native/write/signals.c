#include "write/signals.h"

#include "write/collector.h"
#include "write/endings.h"

static const int FATAL[] = {SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGABRT,
                            SIGALRM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU};
enum { FATAL_COUNT = sizeof FATAL / sizeof *FATAL };

static void at_signal(int number);

static sighandler_t handler_of(int number) {
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 ? current.sa_handler : SIG_ERR;
}

static void at_signal(int number) {
    /* A later handler is calling the one that it replaced, which it would not for the default. */
    sighandler_t current = handler_of(number);
    if (current != at_signal && current != SIG_DFL) return;
    int saved_errno = errno;
    endings_finish_for_signal(number);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    errno = saved_errno;
}

int signals_kill(pid_t pid, int number) {
    if (pid != getpid() || handler_of(number) != at_signal) return kill(pid, number);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    if (!sigismember(&blocked, number)) return raise(number);
    int result = kill(pid, number);
    endings_await_signal();
    return result;
}

static bool is_watched(int number) {
    for (size_t i = 0; i < FATAL_COUNT; i++)
        /* The kernel drops these for a container's first process, unless it has a handler. */
        if (FATAL[i] == number) return collector_is_running() && getpid() != 1;
    return false;
}

int signals_sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
    struct sigaction ours = {.sa_handler = at_signal, .sa_flags = SA_ONSTACK};
    sigfillset(&ours.sa_mask);
    if (wanted && wanted->sa_handler == SIG_DFL && is_watched(number)) wanted = &ours;
    int result = sigaction(number, wanted, before);
    if (result == 0 && before && before->sa_handler == at_signal)
        *before = (struct sigaction){.sa_handler = SIG_DFL};
    return result;
}

static sighandler_t set_handler(sighandler_t (*set)(int, sighandler_t), int number,
                                sighandler_t wanted) {
    struct sigaction before;
    if (wanted != SIG_DFL)
        before.sa_handler = set(number, wanted);
    else if (signals_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &before) != 0)
        return SIG_ERR;
    return before.sa_handler == at_signal ? SIG_DFL : before.sa_handler;
}

sighandler_t signals_signal(int number, sighandler_t wanted) {
    return set_handler(signal, number, wanted);
}

sighandler_t signals_sysv_signal(int number, sighandler_t wanted) {
    return set_handler(__sysv_signal, number, wanted);
}

void mxp_watch_signals(void) {
    for (size_t i = 0; i < FATAL_COUNT; i++)
        if (handler_of(FATAL[i]) == SIG_DFL) signals_signal(FATAL[i], SIG_DFL);
}

void signals_unwatch(void) {
    for (size_t i = 0; i < FATAL_COUNT; i++)
        if (handler_of(FATAL[i]) == at_signal) signal(FATAL[i], SIG_DFL);
}
