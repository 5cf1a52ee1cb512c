/* Drives native/device/ as the tap does, on the simulator and its virtual clock. The argument names
 * a scenario. It prints each operator, launch and answer, and test_timing.py judges them. */
#include <assert.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "device/resolver.h"
#include "device/timing.h"
#include "timing_rig.h"

/* The host's time in an operator before it launches, in the launch, and after it. */
#define PREPARATION (30 * MICROSECOND)
#define LAUNCH (20 * MICROSECOND)
#define AFTERWARDS (15 * MICROSECOND)
#define HOUR (3600 * SECOND)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static const uint64_t lengths[] = {10 * MICROSECOND, 50 * MILLISECOND, 20 * MICROSECOND,
                                   MILLISECOND, 100 * MICROSECOND};

/* The simulator's runtime. SIM_FAIL does not reach it. */
static int (*cudaSetDevice)(int gpu);
static int (*cudaMalloc)(void **address, size_t size);
static int (*cudaMemcpyAsync)(void *to, const void *from, size_t size, int kind, void *stream);

static struct cuda_stream first, second; /* both on GPU 0 */

static void print_answer(uint64_t ticket, const struct device_time *time) {
    printf("answer %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
           ticket, time->start, time->end, time->overlapped, time->bytes, time->unit);
}

static void note_launch(const struct cuda_stream *stream, uint64_t ticket) {
    printf("launch %" PRIuPTR " %" PRIu64 "\n", (uintptr_t)stream->handle, ticket);
}

static void collect(void) {
    pass_time(10 * MICROSECOND); /* for the device to reach an event on an idle stream */
    resolver_catch_up();
    answers_drain();
}

static struct timing_scope enter(const struct cuda_stream *stream) {
    struct timing_scope scope = timing_enter(stream->gpu, stream->handle);
    pass_time(PREPARATION);
    return scope;
}

static void leave(struct timing_scope *scope, const char *name) {
    printf("operator %s %" PRIu64 "\n", name, timing_ticket(scope));
    timing_leave(scope, true);
}

static void launch_at_once(const struct cuda_stream *stream, const struct timing_scope *scope,
                           uint64_t length) {
    note_launch(stream, timing_ticket(scope));
    timed_spin(stream, length, 0);
}

static void launch(const struct cuda_stream *stream, const struct timing_scope *scope,
                   uint64_t length) {
    note_launch(stream, timing_ticket(scope));
    pass_time(LAUNCH);
    spin(stream, length, 0);
    timing_launched(0, UNIT_KERNELS, 0);
    pass_time(AFTERWARDS);
}

static void launch_unseen(const struct cuda_stream *stream, uint64_t ticket, uint64_t length) {
    note_launch(stream, ticket);
    spin(stream, length, 0);
}

static void wait_for(const struct cuda_stream *stream) {
    timing_synchronize(stream->handle);
    CUDA(cuStreamSynchronize, stream->handle);
    puts("wait");
    pass_time(50 * MICROSECOND); /* the thread wakes up */
}

static void run_ahead(const struct cuda_stream *stream, const char *name, uint64_t length) {
    struct timing_scope scope = enter(stream);
    launch(stream, &scope, length);
    leave(&scope, name);
}

static void run_and_wait(const struct cuda_stream *stream, const char *name, uint64_t length) {
    struct timing_scope scope = enter(stream);
    launch(stream, &scope, length);
    wait_for(stream);
    leave(&scope, name);
}

static void *run_neighbour(void *length) {
    cudaSetDevice(0);
    run_ahead(&second, "neighbour", *(uint64_t *)length);
    return NULL;
}

static void launch_on_second_stream(uint64_t length) {
    on_new_thread(run_neighbour, &length);
}

/* One stream */

static void eager(void) {
    for (size_t i = 0; i < COUNT(lengths); i++) run_and_wait(&first, "eager", lengths[i]);
}

static void bulk(void) {
    struct timing_scope outer = enter(&first);
    for (size_t i = 0; i < COUNT(lengths); i++) {
        struct timing_scope scope = timing_enter_inner();
        pass_time(PREPARATION);
        launch(&first, &scope, lengths[i]);
        leave(&scope, "node");
    }
    wait_for(&first);
    leave(&outer, "bulk");
}

/* More than a ring holds. */
static void far_ahead(void) {
    run_ahead(&first, "ahead", SECOND);
    for (size_t i = 0; i < 3000; i++) run_ahead(&first, "ahead", lengths[i % COUNT(lengths)]);
    wait_for(&first);
}

static void many_eager(void) {
    for (int i = 0; i < 100; i++) {
        eager();
        collect();
    }
}

/* The host stays 3 ms ahead for 20 s, so no event finds the stream idle. */
static void never_idle(void) {
    const uint64_t queued = 3 * MILLISECOND;
    uint64_t drains_at = clock_now() + queued, looks_at = 0;
    run_ahead(&first, "ahead", queued);
    for (int i = 0; i < 8000; i++) {
        uint64_t length = (2000 + i * 7919 % 1000) * MICROSECOND;
        run_ahead(&first, "ahead", length);
        drains_at += length;
        /* The resolver's period is in real time. */
        while (looks_at < drains_at - queued) {
            pass_time(elapsed(clock_now(), looks_at));
            resolver_catch_up();
            looks_at = clock_now() + 20 * MILLISECOND;
        }
        pass_time(elapsed(clock_now(), drains_at - queued));
    }
    wait_for(&first);
}

static void gaps(void) {
    static const uint64_t pauses[] = {1100 * MILLISECOND, 5 * SECOND, 24 * HOUR, SECOND / 2, HOUR};
    for (size_t i = 0; i < COUNT(pauses); i++) {
        for (size_t j = 0; j < COUNT(lengths); j++) {
            run_and_wait(&first, "eager", lengths[j]);
            collect();
        }
        pass_time(pauses[i]);
    }
}

static void wait_inside(void) {
    struct timing_scope scope = enter(&first);
    launch(&first, &scope, MILLISECOND);
    wait_for(&first);
    pass_time(30 * MILLISECOND);
    launch(&first, &scope, 2 * MILLISECOND);
    wait_for(&first);
    pass_time(30 * MILLISECOND);
    leave(&scope, "waiting");
}

static void unseen_launch(void) {
    struct timing_scope scope = timing_enter(first.gpu, first.handle);
    launch_unseen(&first, timing_ticket(&scope), MILLISECOND);
    wait_for(&first);
    leave(&scope, "unseen");
}

/* As where cuDNN is built into libmxnet. */
static void unseen_after_seen(void) {
    timing_may_miss_launches = true;
    struct timing_scope scope = enter(&first);
    launch(&first, &scope, MILLISECOND);
    launch_unseen(&first, timing_ticket(&scope), 2 * MILLISECOND);
    leave(&scope, "partly_seen");
    run_and_wait(&first, "next", MILLISECOND);
}

static void slow_host(void) {
    struct timing_scope scope = enter(&first);
    for (int i = 0; i < 3; i++) launch(&first, &scope, 10 * MICROSECOND);
    pass_time(MILLISECOND);
    leave(&scope, "tiny");
}

static void pauses(void) {
    for (int tunes = 0; tunes < 2; tunes++) {
        struct timing_scope scope = enter(&first);
        launch(&first, &scope, MILLISECOND);
        struct timing_pause pause = timing_pause();
        if (tunes) launch_unseen(&first, 0, 40 * MILLISECOND);
        pass_time(20 * MILLISECOND);
        timing_resume(pause, tunes);
        launch(&first, &scope, 2 * MILLISECOND);
        wait_for(&first);
        leave(&scope, tunes ? "tuning" : "compiling");
    }
}

static void incomplete(void) {
    struct timing_scope scope = enter(&first);
    launch(&first, &scope, MILLISECOND);
    wait_for(&first);
    launch(&first, &scope, 10 * MILLISECOND);
    timing_leave(&scope, false);
    timing_leave(&scope, true);
    run_and_wait(&first, "next", MILLISECOND);
}

static void capture(void) {
    static void *graph, *executable; /* static, since they are never freed */
    size_t nodes;
    launch_on_second_stream(MILLISECOND); /* for the resolver to ask about */
    struct timing_scope outer = enter(&first);
    assert(!timing_is_capturing());
    CUDA(cuStreamBeginCapture_v2, first.handle, CAPTURE_MODE_GLOBAL);
    assert(timing_is_capturing());
    for (int i = 0; i < 2; i++) {
        struct timing_scope scope = timing_enter_inner();
        timed_spin(&first, 2 * MILLISECOND, 0);
        timing_resume(timing_pause(), true);
        leave(&scope, "captured");
        collect();
    }
    leave(&outer, "bulk");
    outer = enter(&first);
    leave(&outer, "begun_in_capture");
    CUDA(cuStreamEndCapture, first.handle, &graph);
    CUDA(cuGraphGetNodes, graph, NULL, &nodes);
    executable = cuda_instantiate(graph);

    outer = enter(&first);
    for (size_t i = 0; i < nodes; i++) note_launch(&first, timing_ticket(&outer));
    CUDA(cuGraphLaunch, executable, first.handle);
    timing_launched(0, UNIT_KERNELS, 0);
    wait_for(&first);
    leave(&outer, "replay");
}

/* Several streams */

static void behind_neighbour(void) {
    eager(); /* so that this thread does not take over the neighbour's stream */
    launch_on_second_stream(50 * MILLISECOND);
    run_and_wait(&first, "small", 100 * MICROSECOND);
    wait_for(&second);
}

static void neighbour_between(void) {
    struct timing_scope scope = enter(&first);
    launch(&first, &scope, MILLISECOND);
    launch_on_second_stream(50 * MILLISECOND);
    launch(&first, &scope, 100 * MICROSECOND);
    wait_for(&first);
    leave(&scope, "small");
}

static void *tune_neighbour(void *unused) {
    cudaSetDevice(0);
    struct timing_scope scope = enter(&second);
    struct timing_pause pause = timing_pause();
    launch_unseen(&second, 0, 50 * MILLISECOND);
    timing_resume(pause, true);
    timing_leave(&scope, false);
    return unused;
}

static void behind_tuning(void) {
    eager();
    on_new_thread(tune_neighbour, NULL);
    run_and_wait(&first, "small", 100 * MICROSECOND);
}

static void *run_and_wait_as_neighbour(void *unused) {
    cudaSetDevice(0);
    run_and_wait(&second, "neighbour", 5 * MILLISECOND);
    return unused;
}

static void beside_host_work(void) {
    struct timing_scope scope = enter(&first);
    on_new_thread(run_and_wait_as_neighbour, NULL);
    leave(&scope, "host_work");
}

static void *copy_both_ways(void *unused) {
    enum { BYTES = 20 * 1000 * 1000, TO_DEVICE = 1, TO_HOST = 2 };
    static char host[BYTES];
    static void *device;
    cudaSetDevice(0);
    cudaMalloc(&device, BYTES);
    for (int kind = TO_DEVICE; kind <= TO_HOST; kind++) {
        bool is_upload = kind == TO_DEVICE;
        struct timing_scope scope = enter(&second);
        note_launch(&second, timing_ticket(&scope));
        uint64_t since = clock_now();
        cudaMemcpyAsync(is_upload ? device : host, is_upload ? host : device, BYTES, kind,
                        second.handle);
        timing_launched(since, is_upload ? UNIT_TO_DEVICE : UNIT_TO_HOST, BYTES);
        wait_for(&second);
        leave(&scope, is_upload ? "upload" : "download");
    }
    return unused;
}

static void copies(void) {
    run_ahead(&first, "kernel", 50 * MILLISECOND);
    on_new_thread(copy_both_ways, NULL);
    wait_for(&first);
}

static void assert_current(void *expected) {
    void *context;
    CUDA(cuCtxGetCurrent, &context);
    assert(context == expected);
}

static void two_gpus(void) {
    struct cuda_stream streams[] = {first, cuda_new_stream(1)};
    void *contexts[] = {streams[0].context, streams[1].context, NULL};
    for (size_t i = 0; i < COUNT(streams) * COUNT(contexts); i++) {
        struct cuda_stream *stream = &streams[i % COUNT(streams)];
        void *current = contexts[i % COUNT(contexts)];
        CUDA(cuCtxSetCurrent, current);
        struct timing_scope scope = enter(stream);
        assert_current(current);
        CUDA(cuCtxSetCurrent, stream->context);
        launch(stream, &scope, (i + 1) * MILLISECOND);
        CUDA(cuCtxSetCurrent, current);
        leave(&scope, stream->gpu ? "gpu1" : "gpu0");
        assert_current(current);
    }
    for (size_t i = 0; i < COUNT(streams); i++) wait_for(&streams[i]);
}

static void *live_briefly(void *unused) {
    struct cuda_stream stream = cuda_new_stream(0);
    run_ahead(&stream, "brief", MILLISECOND);
    CUDA(cuStreamDestroy_v2, stream.handle);
    return unused;
}

/* More than there are numbers for streams. Each ends before its kernel does. */
static void replaced_threads(void) {
    for (int i = 0; i < 2 * STREAMS_OF_GPU; i++) on_new_thread(live_briefly, NULL);
    pass_time(SECOND);
}

static void *work_freely(void *argument) {
    const struct cuda_stream *stream = argument;
    cudaSetDevice(0);
    for (int i = 0; i < 500; i++) {
        (i % 3 ? run_ahead : run_and_wait)(stream, "free", 100 * MICROSECOND);
        if (i % 10 == 0) resolver_catch_up();
    }
    wait_for(stream);
    return NULL;
}

/* For the sanitizers. The other thread moves the clock at any moment, so times are not exact. */
static void racing_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work_freely, &second);
    work_freely(&first);
    pthread_join(thread, NULL);
}

/* Failures and endings */

/* Makes each of the driver's calls many times, while one operator never ends. */
static void all_calls(void) {
    struct cuda_stream other = cuda_new_stream(1);
    run_ahead(&other, "endless", HOUR);
    cudaSetDevice(0);
    for (int i = 0; i < 20; i++) {
        eager();
        bulk();
        launch_on_second_stream(MILLISECOND);
        collect();
        wait_for(&second);
    }
    run_and_wait(&first, "last", MILLISECOND);
}

static void without_driver(void) {
    for (int i = 0; i < 3; i++) {
        struct timing_scope scope = timing_enter(0, &first);
        timing_launched(0, UNIT_KERNELS, 0);
        timing_resume(timing_pause(), true);
        timing_synchronize(&first);
        assert(!timing_is_capturing());
        leave(&scope, "untimed");
    }
}

static void forks(void) {
    run_ahead(&first, "parent", MILLISECOND);
    fflush(stdout);
    pid_t child = fork();
    if (!child) {
        without_driver();
        resolver_catch_up();
        exit(EXIT_SUCCESS);
    }
    int status;
    waitpid(child, &status, 0);
    assert(status == 0);
    run_and_wait(&first, "parent", MILLISECOND);
}

static void catch_up(int number) {
    (void)number;
    resolver_catch_up();
}

static void signal_handler(void) {
    signal(SIGUSR1, catch_up);
    eager();
    struct timing_scope scope = enter(&first);
    launch(&first, &scope, MILLISECOND);
    raise(SIGUSR1);
    answers_drain();
    wait_for(&first);
    leave(&scope, "interrupted");
}

static pthread_t last_worker;
static _Atomic unsigned last_operators;
static atomic_bool may_launch = true, may_work = true;

/* It leaves the clock alone, so that no wait of the exit times out. */
static void *work_to_the_end(void *unused) {
    cudaSetDevice(0);
    for (; may_work; last_operators++) {
        struct timing_scope scope = timing_enter(second.gpu, second.handle);
        if (may_launch) launch_at_once(&second, &scope, MILLISECOND);
        leave(&scope, may_launch ? "late" : "after_exit");
        clock_sleep(10 * MICROSECOND);
    }
    return unused;
}

static void let_worker_run(void) {
    for (unsigned until = last_operators + 10; last_operators < until;) clock_sleep(MICROSECOND);
}

/* Runs after timing's exit handler and before the driver's, which forbids the program's calls. */
static void stop_launching(void) {
    may_launch = false;
    let_worker_run();
}

static void exits(void) {
    atexit(stop_launching);
    eager();
    pthread_create(&last_worker, NULL, work_to_the_end, NULL);
    let_worker_run();
    exit(EXIT_SUCCESS);
}

/* Runs after the driver's exit handler. */
static void finish(void) {
    if (last_operators) {
        let_worker_run();
        may_work = false;
        pthread_join(last_worker, NULL);
    }
    collect();
}

static void open_simulator(void) {
    cuda_open();
    *(void **)&cudaSetDevice = dlsym(cuda.library, "cudaSetDevice");
    *(void **)&cudaMalloc = dlsym(cuda.library, "cudaMalloc");
    *(void **)&cudaMemcpyAsync = dlsym(cuda.library, "cudaMemcpyAsync");
    first = cuda_new_stream(0);
    second = cuda_new_stream(0);
}

#define SCENARIO(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(eager),
    SCENARIO(bulk),
    SCENARIO(far_ahead),
    SCENARIO(many_eager),
    SCENARIO(never_idle),
    SCENARIO(gaps),
    SCENARIO(wait_inside),
    SCENARIO(unseen_launch),
    SCENARIO(unseen_after_seen),
    SCENARIO(slow_host),
    SCENARIO(pauses),
    SCENARIO(incomplete),
    SCENARIO(capture),
    SCENARIO(behind_neighbour),
    SCENARIO(neighbour_between),
    SCENARIO(behind_tuning),
    SCENARIO(beside_host_work),
    SCENARIO(copies),
    SCENARIO(two_gpus),
    SCENARIO(replaced_threads),
    SCENARIO(racing_threads),
    SCENARIO(all_calls),
    SCENARIO(without_driver),
    SCENARIO(forks),
    SCENARIO(signal_handler),
    SCENARIO(exits),
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < COUNT(scenarios); i++) {
        if (strcmp(argv[1], scenarios[i].name) != 0) continue;
        answers_open(print_answer);
        if (scenarios[i].run == exits) atexit(finish);
        if (scenarios[i].run != without_driver) open_simulator();
        scenarios[i].run();
        collect();
        return EXIT_SUCCESS;
    }
    cannot_run("the argument must name a scenario");
}
