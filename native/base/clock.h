/* One monotonic clock, in nanoseconds. Safe in signal handlers. */
#ifndef MXPROF_CLOCK_H
#define MXPROF_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_read(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void) {
    return clock_read(CLOCK_MONOTONIC);
}

/* Unlike clock_now(), a system call. */
static inline uint64_t clock_thread_cpu(void) {
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static inline struct timespec clock_duration(uint64_t ns) {
    return (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
}

static inline void clock_sleep(uint64_t ns) {
    struct timespec duration = clock_duration(ns);
    nanosleep(&duration, NULL);
}

static inline uint64_t earlier(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t later(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t elapsed(uint64_t start, uint64_t end) {
    return end > start ? end - start : 0;
}

#endif
