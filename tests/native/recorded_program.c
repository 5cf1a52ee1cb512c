/* A paused program that runs COMMAND while a thread works, and switches its own capture on and off.
 * Usage: COMMAND, a shell's, in which $PPID is this program. */
#include <pthread.h>
#include <stdlib.h>

#include "fake_program.h"

static atomic_bool is_over;

static void *work(void *unused) {
    mxp_begin_paused(0);
    for (uint64_t id = 1; !is_over; id++) {
        if (id % 8 == 0) mxp_set_mode(id % 16 ? MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY : 0);
        add_one(id, text_fixed("_plus_scalar"), text_fixed("script.py:1"));
        clock_sleep(MILLISECOND);
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (count < 2 || !start_writer()) return 2;
    mxp_set_kinds(MODE_IMPERATIVE | MODE_MEMORY);
    mxp_listen("");
    pthread_create(&thread, NULL, work, NULL);
    int status = system(arguments[1]);
    is_over = true;
    pthread_join(thread, NULL);
    return status != 0;
}
