// The host's monotonic clock, in nanoseconds. The device has no thread: it only names future times.
#pragma once

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <sys/prctl.h>

constexpr int64_t NS_PER_SECOND = 1000000000;

inline int64_t now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

inline void sleep_until(int64_t deadline) {
    if (deadline <= now()) return;
    // The default slack of 50 us is longer than most kernels.
    [[maybe_unused]] static thread_local int slack = prctl(PR_SET_TIMERSLACK, 1);
    timespec time{deadline / NS_PER_SECOND, deadline % NS_PER_SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr) == EINTR) continue;
}

inline void burn_until(int64_t deadline) {
    while (now() < deadline) continue;
}
