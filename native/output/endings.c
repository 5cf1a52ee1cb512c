#include "output/endings.h"

#include <pthread.h>
#include <stdlib.h>

#include "messages.h"
#include "output/collector.h"

#define DYING_TIMEOUT (10 * SECOND)

static _Atomic int declared; /* the ending that the program itself chose */
static atomic_bool is_dying; /* of a signal */
static atomic_bool is_final; /* the process may vanish at any moment */

static void reset_in_child(void) {
    declared = END_NONE;
    is_dying = is_final = false;
}

/* Unprofiled, the signal would have killed this thread already. It must not exit first. */
static void yield_to_signal(void) {
    for (uint64_t deadline = clock_now() + DYING_TIMEOUT; is_dying && clock_now() < deadline;)
        clock_sleep(MILLISECOND);
}

void mxp_flush(void) {
    if (!collector_flush())
        warn_user("the trace's writer has not answered for seconds, so the program goes on without "
                  "its latest events. Its disk has stalled or it is starved of CPU: set "
                  "MXPROF_OUTPUT to a local disk, or record less with MXPROF_STEPS");
    messages_flush();
}

/* Python's own end is not final: atexit handlers and finalizers may record much more. */
static void end(enum ending ending, int status, bool final) {
    if (!collector_is_running()) return;
    is_final = final;
    yield_to_signal();
    declared = ending;
    collector_set_ending(ending, status, final);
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

/* Does nothing here but ask the writer's threads, and wait. */
void endings_finish_for_signal(int number) {
    if (!collector_is_running())
        return; /* a child of vfork must not write to its parent's memory */
    if (atomic_exchange(&is_dying, true)) {
        yield_to_signal();
    } else {
        if (!is_final) collector_set_ending(END_SIGNAL, number, true);
        collector_flush();
    }
}

void endings_expect_signal(int number) {
    if (!collector_is_running() || is_final || is_dying) return;
    collector_set_ending(number ? END_SIGNAL : END_NONE, number ? number : -1, number != 0);
    collector_flush();
}

bool endings_watch(void) {
    static bool is_watching;
    if (!is_watching)
        is_watching = !pthread_atfork(NULL, NULL, reset_in_child) && !on_exit(at_exit, NULL);
    return is_watching;
}
