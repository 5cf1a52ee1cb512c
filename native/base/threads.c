#include "base/threads.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_OURS = 16 };

static _Atomic unsigned permanent_threads, our_tids[MAX_OURS], our_count;
static atomic_bool first_thread_has_ended;
static pthread_key_t first_thread_key;

static void note_end_of_first_thread(void *unused) {
    (void)unused;
    first_thread_has_ended = true;
}

static void forget_in_child(void) {
    permanent_threads = our_count = 0;
    first_thread_has_ended = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_key_create(&first_thread_key, note_end_of_first_thread);
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* A thread names itself: naming another opens a file, which takes one of the program's numbers. */
static void *begin(void *argument) {
    const struct thread *thread = argument;
    pthread_setname_np(pthread_self(), thread->name);
    thread->run();
    return NULL;
}

static void *begin_permanent(void *thread) {
    our_tids[our_count++ % MAX_OURS] = (unsigned)syscall(SYS_gettid);
    return begin(thread);
}

static bool start(void *(*first)(void *), const struct thread *thread) {
    pthread_t id;
    sigset_t before = signals_block();
    bool started = pthread_create(&id, NULL, first, (void *)thread) == 0;
    signals_restore(&before);
    if (started) pthread_detach(id);
    return started;
}

bool thread_start(const struct thread *thread) {
    return start(begin, thread);
}

bool thread_start_permanent(const struct thread *thread) {
    bool started = start(begin_permanent, thread);
    permanent_threads += started;
    return started;
}

bool thread_is_ours(unsigned tid) {
    for (unsigned i = 0; i < our_count && i < MAX_OURS; i++)
        if (our_tids[i] == tid) return true;
    return false;
}

void threads_watch_program(void) {
    if (syscall(SYS_gettid) == getpid()) pthread_setspecific(first_thread_key, &first_thread_key);
}

bool threads_may_outlive_program(void) {
    return first_thread_has_ended;
}

/* The folder has two links of its own, and the first thread stays in it until the process ends. */
bool threads_outlive_program(void) {
    unsigned ours = permanent_threads;
    struct stat tasks;
    return first_thread_has_ended && stat("/proc/self/task", &tasks) == 0 &&
           tasks.st_nlink == 2 + 1 + ours;
}
