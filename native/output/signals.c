#include "output/signals.h"

#include "output/collector.h"
#include "output/endings.h"

static const int FATAL[] = {SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGABRT,
                            SIGALRM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU};
enum { FATAL_COUNT = sizeof FATAL / sizeof *FATAL };

static atomic_bool is_unwatched;
static _Atomic unsigned unwatchings; /* tells a handler of one that began and ended as it looked */

static void at_signal(int number);

static sighandler_t handler_of(int number) {
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 ? current.sa_handler : SIG_ERR;
}

static void at_signal(int number) {
    unsigned before = unwatchings;
    bool was_unwatched = is_unwatched;
    sighandler_t current = handler_of(number);
    bool is_ours =
        current == at_signal || (current == SIG_DFL && (was_unwatched || unwatchings != before));
    /* Or a later handler is calling the one that it replaced, which it would not for the default.
     */
    if (!is_ours) return;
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

/* Only the kernel knows whether some thread takes the signal, so it gets the real default. */
int signals_kill(pid_t pid, int number) {
    if (pid != getpid() || handler_of(number) != at_signal) return kill(pid, number);
    endings_expect_signal(number);
    signals_unwatch();
    int result = kill(pid, number);
    mxp_watch_signals();
    endings_expect_signal(0);
    return result;
}

static bool is_watched(int number) {
    for (size_t i = 0; i < FATAL_COUNT; i++)
        /* The kernel drops these for a container's first process, unless it has a handler. */
        if (FATAL[i] == number) return collector_is_running() && getpid() != 1;
    return false;
}

static struct sigaction our_action(void) {
    struct sigaction ours = {.sa_handler = at_signal, .sa_flags = SA_ONSTACK};
    sigfillset(&ours.sa_mask);
    return ours;
}

int signals_sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
    struct sigaction ours = our_action();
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

/* Another thread may install a handler between the check and the change. That one goes back. */
static void replace_handler(int number, sighandler_t expected, struct sigaction wanted) {
    struct sigaction found;
    if (handler_of(number) != expected) return;
    while (sigaction(number, &wanted, &found) == 0 && found.sa_handler != expected) {
        expected = wanted.sa_handler;
        wanted = found;
    }
}

void mxp_watch_signals(void) {
    for (size_t i = 0; i < FATAL_COUNT; i++)
        if (is_watched(FATAL[i])) replace_handler(FATAL[i], SIG_DFL, our_action());
    is_unwatched = false;
}

void signals_unwatch(void) {
    is_unwatched = true;
    unwatchings++;
    for (size_t i = 0; i < FATAL_COUNT; i++)
        replace_handler(FATAL[i], at_signal, (struct sigaction){.sa_handler = SIG_DFL});
}
