/* A handler asks who handles its signal. Another thread begins to load a library just before the
 * question, and has finished before the answer is read. */
#include <sys/wait.h>

#include "fake_program.h"
#include "output/signals.h"

int __sigaction(int number, const struct sigaction *wanted, struct sigaction *before);

static volatile sig_atomic_t loads_at_next_call;

int sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
    bool loads = loads_at_next_call;
    loads_at_next_call = false;
    if (loads) signals_unwatch();
    int result = __sigaction(number, wanted, before);
    if (loads) mxp_watch_signals();
    return result;
}

int main(void) {
    int status;
    if (!fork()) {
        if (!start_writer()) return 2;
        mxp_watch_signals();
        loads_at_next_call = true;
        raise(SIGTERM);
        return 0;
    }
    wait(&status);
    if (WIFSIGNALED(status)) printf("killed by %d\n", WTERMSIG(status));
    return 0;
}
