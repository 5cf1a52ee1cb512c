/* A thread that follows how the program's threads share the cores, by the scheduler's own counts.
 * It has descriptors of its own, so the files that it opens take none of the program's numbers. */
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/descriptor.h"
#include "base/heap.h"
#include "base/map.h"
#include "base/threads.h"
#include "record/calls.h"
#include "record/rings.h"

#define PERIOD (100 * MILLISECOND)
/* With many threads it looks less often, and so takes about 0.2% of a core at most. */
enum { PERIOD_TO_COST = 500 };
/* A thread is busy where it ran, or was ready to, for this part of the period. */
enum { PERIOD_TO_BUSY = 20 };

struct thread_times {
    uint64_t running, waiting;
};

struct round {
    struct map threads; /* their times, by tid */
    uint64_t time, waiting, busy_threads, quota_periods, throttled_periods;
    cpu_set_t cores;
};

static char throttling_file[MAX_PATH_SIZE];

static uint64_t percent(uint64_t part, uint64_t whole) {
    return whole ? 100 * part / whole : 0;
}

static bool read_text(int folder, const char *path, char *text, size_t size) {
    int descriptor = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    if (descriptor >= 0) close(descriptor);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Both versions of cgroups count these alike. */
static void read_throttling(struct round *now) {
    char text[1024];
    if (!read_text(AT_FDCWD, throttling_file, text, sizeof text)) return;
    const char *all = strstr(text, "nr_periods "), *some = strstr(text, "nr_throttled ");
    if (all) now->quota_periods = strtoull(strchr(all, ' '), NULL, 10);
    if (some) now->throttled_periods = strtoull(strchr(some, ' '), NULL, 10);
}

/* The percent of a core that all programs together have used of these cores since the last call.
 * What a hypervisor took counts as used. */
static uint64_t load_on(const cpu_set_t *cores) {
    enum { IDLE = 3, WAITING_FOR_DISK = 4, COLUMNS = 8 };
    static char text[128 * CPU_SETSIZE];
    static struct ticks {
        uint64_t used, all;
    } before[CPU_SETSIZE];
    uint64_t load = 0;
    read_text(AT_FDCWD, "/proc/stat", text, sizeof text);
    for (char *next = text; (next = strstr(next, "\ncpu"));) {
        size_t core = strtoul(next + 4, &next, 10) % CPU_SETSIZE;
        struct ticks now = {0};
        for (size_t column = 0; column < COLUMNS; column++) {
            uint64_t ticks = strtoull(next, &next, 10);
            now.all += ticks;
            now.used += column == IDLE || column == WAITING_FOR_DISK ? 0 : ticks;
        }
        if (CPU_ISSET(core, cores))
            load +=
                percent(elapsed(before[core].used, now.used), elapsed(before[core].all, now.all));
        before[core] = now;
    }
    return load;
}

static void add_thread(struct round *now, const struct round *before, int folder, uint32_t tid) {
    static const struct thread_times NEW;
    char path[32], text[96], *rest;
    snprintf(path, sizeof path, "%u/schedstat", tid);
    if (!read_text(folder, path, text, sizeof text)) return;
    struct thread_times *times = map_obtain(&now->threads, tid, sizeof *times);
    if (!times) return;
    times->running = strtoull(text, &rest, 10);
    times->waiting = strtoull(rest, NULL, 10);
    const struct thread_times *old = map_get(&before->threads, tid);
    uint64_t waiting = elapsed((old ? old : &NEW)->waiting, times->waiting);
    uint64_t ready = waiting + elapsed((old ? old : &NEW)->running, times->running);
    now->waiting += waiting;
    if (ready < (now->time - before->time) / PERIOD_TO_BUSY) return;
    now->busy_threads++;
    cpu_set_t cores; /* OpenMP may bind each thread to a core of its own */
    if (sched_getaffinity((pid_t)tid, sizeof cores, &cores) == 0)
        CPU_OR(&now->cores, &now->cores, &cores);
}

/* readdir would call malloc, and so give the process one more arena. */
static void add_threads(struct round *now, const struct round *before) {
    _Alignas(struct dirent64) char entries[4096];
    int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
        for (char *next = entries; next < entries + size;
             next += ((struct dirent64 *)next)->d_reclen) {
            uint32_t tid = (uint32_t)atoi(next + offsetof(struct dirent64, d_name));
            if (tid && !thread_is_ours(tid)) add_thread(now, before, folder, tid);
        }
    close(folder);
}

static void emit(enum gauge gauge, uint64_t since, uint64_t value) {
    rings_emit(&(struct record){.kind = REC_GAUGE, .detail = gauge, .id = since, .value = value},
               NULL);
}

static void report(const struct round *now, const struct round *before, uint64_t load) {
    uint64_t since = before->time;
    emit(GAUGE_THREADS, since, now->threads.count);
    emit(GAUGE_BUSY_THREADS, since, now->busy_threads);
    /* An idle process writes nothing, whatever the rest of the machine does. */
    emit(GAUGE_WAITING, since, now->busy_threads ? percent(now->waiting, now->time - since) : 0);
    if (!now->busy_threads) return;
    emit(GAUGE_CORES, since, (uint64_t)CPU_COUNT(&now->cores));
    emit(GAUGE_LOAD, since, load);
    if (*throttling_file)
        emit(GAUGE_THROTTLED, since,
             percent(elapsed(before->throttled_periods, now->throttled_periods),
                     elapsed(before->quota_periods, now->quota_periods)));
}

static void run(void) {
    bool may_open_files = descriptors_make_private(0);
    struct round before = {0};
    for (uint64_t usual_cost = 0;; clock_sleep(later(PERIOD, usual_cost * PERIOD_TO_COST))) {
        for (; !may_open_files || !current_mode(); before.time = 0)
            wakeup_wait(&capture_resumed[FOR_CORES], 3600 * SECOND);
        uint64_t began = clock_thread_cpu();
        struct round now = {.time = clock_now()};
        add_threads(&now, &before);
        if (*throttling_file) read_throttling(&now);
        uint64_t load = load_on(&now.cores);
        if (before.time && now.threads.count) report(&now, &before, load);
        map_clear(&before.threads, heap_free);
        before = now;
        usual_cost = (7 * usual_cost + clock_thread_cpu() - began) / 8;
    }
}

bool mxp_follow_cores(const char *cpu_stat_path) {
    static const struct thread thread = {"mxprof-cores", run};
    snprintf(throttling_file, sizeof throttling_file, "%s", cpu_stat_path);
    return thread_start_permanent(&thread);
}

const char *mxp_processor(void) {
    static unsigned name[13];
#ifdef __x86_64__
    if (!name[0])
        for (unsigned part = 0, *words = name; part < 3; part++, words += 4)
            __get_cpuid(0x80000002 + part, words, words + 1, words + 2, words + 3);
#endif
    return (const char *)name;
}
