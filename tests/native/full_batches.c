/* With the clock all but stopped, no write is ever due, so only full batches reach the file.
 * Usage: FILE. It ends once they have. */
#include <sys/stat.h>

#include "fake_program.h"

enum { OPERATORS = 8000, OPERATORS_A_DRAIN = 100, EXPECTED_BYTES = 2 * 1000 * 1000 };

int clock_gettime(clockid_t clock, struct timespec *now) {
    static _Atomic long ticks;
    (void)clock;
    *now = (struct timespec){0, ++ticks};
    return 0;
}

int main(int count, char **arguments) {
    struct mxp_health health;
    struct stat status = {0};
    if (count != 2 || !start_writer()) return 2;
    write_to(arguments[1]);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    for (uint64_t id = 1; id <= OPERATORS; id++) {
        add_one(id, text_fixed("_plus_scalar"), text_fixed("script.py:1"));
        if (id % OPERATORS_A_DRAIN == 0) mxp_health(&health);
    }
    for (int tries = 0; status.st_size < EXPECTED_BYTES; tries++) {
        if (tries == 6000 || stat(arguments[1], &status) != 0) return 1;
        clock_sleep(10 * MILLISECOND);
    }
    return 0;
}
