/* The fallback: MXNet's own profiler dumps to a file in memory, and its operators become ours. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/texts.h"
#include "base/threads.h"
#include "output/collector.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/library.h"
#include "tap/mxnet_abi.h"

#define PERIOD (100 * MILLISECOND)
enum { FIRST_TID = 4500000 }; /* above real ids, and below the writer's extra tracks */
enum { MAX_THREADS = 4096, CLOSE_ON_EXEC = 1 };

static struct {
    int (*configure)(int count, const char *const *keys, const char *const *values);
    int (*set_state)(int is_running);
    int (*dump)(int is_last);
} mxnet;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct state {
    bool is_on, has_run;
    uint32_t mode;
    uint64_t since; /* a forked child inherits its parent's last events */
    uint64_t threads[MAX_THREADS];
    uint32_t thread_count;
} state;

static bool find_functions(void) {
    return (*ADDRESS_OF(mxnet.configure) = library_symbol("MXSetProfilerConfig")) &&
           (*ADDRESS_OF(mxnet.set_state) = library_symbol("MXSetProfilerState")) &&
           (*ADDRESS_OF(mxnet.dump) = library_symbol("MXDumpProfile"));
}

/* Without a file name it writes nothing at exit. Without a continuous dump, each holds only new
 * events. */
static void configure(const char *filename, uint32_t mode, bool is_running) {
    static const char *const keys[] = {"filename",       "profile_symbolic", "profile_imperative",
                                       "profile_memory", "profile_api",      "continuous_dump"};
    const char *values[] = {
        filename, mode & MODE_SYMBOLIC ? "1" : "0", mode & MODE_IMPERATIVE ? "1" : "0", "0", "0",
        "0"};
    mxnet.configure(sizeof keys / sizeof *keys, keys, values);
    mxnet.set_state(is_running);
}

void mxp_builtin_switch_off(void) {
    if (!find_functions()) return;
    mxnet.set_state(false);
    configure("", 0, false);
}

static bool starts_with_any(const char *text, const char *const *prefixes) {
    while (*prefixes && strncmp(text, *prefixes, strlen(*prefixes)) != 0) prefixes++;
    return *prefixes;
}

static uint32_t tid_of(uint64_t thread) {
    uint32_t number = 0;
    while (number < state.thread_count && state.threads[number] != thread) number++;
    if (number == state.thread_count && number < MAX_THREADS)
        state.threads[state.thread_count++] = thread;
    return FIRST_TID + number;
}

struct event {
    const char *name;
    enum category category;
    bool is_end;
    uint64_t start, time;
};

static void add_span(const struct event *event, uint64_t thread) {
    static const char *const asynchronous[] = {"Custom", "_backward_Custom", "KVStoreDist",
                                               "horovod", NULL};
    const char *own_name = event->name;
    for (const char *mark; (mark = strstr(own_name, "::"));) own_name = mark + 2;
    bool has_own_hook = strcmp(own_name, "pure_python") == 0;
    if (event->start < state.since || has_own_hook || is_bookkeeping(own_name)) return;
    bool is_bulk =
        strcmp(own_name, "ImperativeBulk") == 0 || *own_name == '[' || strchr(own_name, ',');
    rings_emit(
        &(struct record){.kind = REC_FOREIGN,
                         .category = (uint8_t)(is_bulk ? CAT_BULK : event->category),
                         .id = event->start,
                         .value = event->time,
                         .name = text_intern(TEXT_OPERATOR, event->name),
                         .detail = starts_with_any(event->name, asynchronous) ? 0 : tid_of(thread)},
        NULL);
}

static char *after(char *line, const char *key) {
    return strncmp(line, key, strlen(key)) == 0 ? line + strlen(key) : NULL;
}

/* A thread that is preempted between the two readings gets too large an offset. */
static uint64_t offset_from_unix_time(void) {
    uint64_t least = UINT64_MAX;
    for (int tries = 0; tries < 3; tries++) {
        uint64_t unix_time = clock_read(CLOCK_REALTIME);
        least = earlier(least, clock_now() - unix_time);
    }
    return least;
}

/* It does not escape names, so its files are not always JSON. But each member has a line. */
static void read_dump(char *text) {
    uint64_t to_monotonic = offset_from_unix_time();
    struct event event = {0};
    for (char *line, *value, *quote; (line = strsep(&text, "\n"));) {
        line += strspn(line, " ");
        if ((value = after(line, "\"name\": \"")) && (quote = strrchr(value, '"'))) {
            *quote = '\0';
            event = (struct event){.name = value, .start = event.start};
        } else if (after(line, "\"cat\": \"operator\"")) {
            event.category = CAT_OPERATOR;
        } else if (after(line, "\"cat\": \"Custom Operator\"")) {
            event.category = CAT_CUSTOM;
        } else if ((value = after(line, "\"ph\": \""))) {
            event.is_end = *value == 'E';
            if (*value != 'B' && !event.is_end) event.category = CAT_NONE;
        } else if (event.category && (value = after(line, "\"ts\": "))) {
            event.time = strtoull(value, NULL, 10) * MICROSECOND + to_monotonic;
            if (!event.is_end) event.start = event.time;
        } else if (event.category && event.is_end && (value = after(line, "\"tid\": "))) {
            if (event.name) add_span(&event, strtoull(value, NULL, 10));
        }
    }
}

static void collect(void) {
    int file = state.has_run ? (int)syscall(SYS_memfd_create, "mxprof", CLOSE_ON_EXEC) : -1;
    if (file < 0) return;
    char path[64];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", file);
    configure(path, state.mode, true); /* each dump disables the next, until it is set running */
    mxnet.dump(false);
    configure("", state.mode, state.mode);
    off_t size = lseek(file, 0, SEEK_END);
    char *text = size > 0 ? mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                          : MAP_FAILED;
    close(file);
    if (text == MAP_FAILED) return;
    text[size - 1] = '\0';
    read_dump(text);
    munmap(text, (size_t)size);
}

void mxp_builtin_collect(void) {
    pthread_mutex_lock(&mutex);
    if (state.is_on) collect();
    pthread_mutex_unlock(&mutex);
}

static void set_mode(uint32_t mode) {
    state.mode = mode & (MODE_SYMBOLIC | MODE_IMPERATIVE);
    state.has_run |= state.mode != 0;
    if (state.is_on) configure("", state.mode, state.mode);
}

void mxp_builtin_follow_mode(void) {
    pthread_mutex_lock(&mutex);
    uint32_t mode = current_mode() & (MODE_SYMBOLIC | MODE_IMPERATIVE);
    if (mode != state.mode) set_mode(mode);
    pthread_mutex_unlock(&mutex);
}

static void keep_collecting(void) {
    descriptors_make_private(0);
    for (;;) {
        clock_sleep(PERIOD);
        mxp_builtin_follow_mode(); /* a window changes it without Python */
        mxp_builtin_collect();
    }
}

void mxp_builtin_stop(void) {
    if (!collector_is_running()) return;
    pthread_mutex_lock(&mutex);
    set_mode(0);
    if (state.is_on) collect();
    state.is_on = false;
    pthread_mutex_unlock(&mutex);
}

static atomic_bool has_started;
static _Thread_local bool holds_for_fork;

/* A fork in the middle of a dump would leave MXNet's lock taken in the child. */
static void hold_for_fork(void) {
    if ((holds_for_fork = has_started)) pthread_mutex_lock(&mutex);
}

static void release_after_fork(void) {
    if (holds_for_fork) pthread_mutex_unlock(&mutex);
}

/* Not at the start, which may come inside MXNet's handler of a fork: older glibcs would hang. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(hold_for_fork, release_after_fork, release_after_fork);
}

bool mxp_builtin_start(void) {
    static const struct thread thread = {"mxprof-builtin", keep_collecting};
    if (!find_functions()) return false;
    mxp_builtin_switch_off();
    /* A program that calls exit() from C destroys MXNet's profiler without a word to Python. */
    if (!has_started && atexit(mxp_builtin_stop)) return false;
    has_started = true;
    state = (struct state){.is_on = true, .since = clock_now()};
    return thread_start_permanent(&thread);
}
