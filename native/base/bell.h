/* Wakes one sleeping thread. Ringing takes no lock, so signal handlers may do it. */
#ifndef MXPROF_BELL_H
#define MXPROF_BELL_H

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

struct bell {
    _Atomic uint32_t rung;
};

static inline void bell_ring(struct bell *bell) {
    int saved_errno = errno;
    if (!atomic_exchange(&bell->rung, 1))
        syscall(SYS_futex, &bell->rung, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    errno = saved_errno;
}

static inline void bell_wait(struct bell *bell, uint64_t timeout_ns) {
    struct timespec timeout = clock_duration(timeout_ns);
    syscall(SYS_futex, &bell->rung, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0);
    atomic_exchange(&bell->rung, 0);
}

#endif
