/* Wakes one sleeping thread. Sending takes no lock, so signal handlers may do it. */
#ifndef MXPROF_WAKEUP_H
#define MXPROF_WAKEUP_H

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

struct wakeup {
    _Atomic uint32_t is_sent;
};

static inline void wakeup_send(struct wakeup *wakeup) {
    int saved_errno = errno;
    if (!atomic_exchange(&wakeup->is_sent, 1))
        syscall(SYS_futex, &wakeup->is_sent, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    errno = saved_errno;
}

static inline void wakeup_wait(struct wakeup *wakeup, uint64_t timeout_ns) {
    struct timespec timeout = clock_duration(timeout_ns);
    syscall(SYS_futex, &wakeup->is_sent, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0);
    /* Not a store: reading a send that this erases is what shows the caller the sender's writes. */
    atomic_exchange(&wakeup->is_sent, 0);
}

#endif
