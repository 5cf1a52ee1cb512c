/* Linked into a program with -rdynamic, this replaces CLOCK_MONOTONIC for it and for the simulator.
 * Time then stands still, but for a sleep until a deadline, which returns at once. So results are
 * the same on a machine of any speed, and hours cost nothing.
 *
 * nanosleep() and futexes still take real time. SIM_LAUNCH_US would never end. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Relaxed, or ThreadSanitizer would take each reading for a synchronisation. */
static _Atomic uint64_t virtual_now = 1000 * SECOND;

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_MONOTONIC) return (int)syscall(SYS_clock_gettime, clock, time);
    *time = clock_duration(atomic_load_explicit(&virtual_now, memory_order_relaxed));
    return 0;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
                    struct timespec *left) {
    (void)left;
    if (clock != CLOCK_MONOTONIC || flags != TIMER_ABSTIME) abort();
    uint64_t deadline = (uint64_t)time->tv_sec * SECOND + (uint64_t)time->tv_nsec, now = 0;
    while (now < deadline &&
           !atomic_compare_exchange_weak_explicit(&virtual_now, &now, deadline,
                                                  memory_order_relaxed, memory_order_relaxed)) {
    }
    return 0;
}
