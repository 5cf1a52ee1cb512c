/* Checks native/device/ on a real GPU, against kernels that measure their own length.
 *
 * `make check-gpu` runs it on the first GPU of CUDA_VISIBLE_DEVICES, which should be idle. The
 * status is 0 if it passes, 1 if it fails, and 2 if it cannot run. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "device/resolver.h"
#include "device/timing.h"
#include "timing_rig.h"

#define TOLERANCE_PERCENT 5.0
#define SHORTEST_JUDGED MILLISECOND
/* A batch and its events must fit in the driver's queue, or a launch would wait. */
enum { MAX_BATCH = 200, REPEATS = 9 };

enum mode { SINGLY, IN_BULK, FAR_AHEAD, MODES };
static const char *const mode_names[MODES] = {"singly", "in a bulk", "far ahead"};

struct sample {
    uint64_t ticket;
    uint64_t length;           /* as asked, until the kernel has reported its own */
    uint64_t launched, waited; /* the host's time before the launch, and after the wait */
    struct device_time time;
};

static struct cuda_stream stream, neighbour;
static uint64_t reports; /* on the device, one for each sample */
static struct sample samples[MAX_BATCH];
static size_t sample_count;
static struct answer {
    uint64_t ticket;
    struct device_time time;
} answers[MAX_BATCH];
static size_t answer_count;
static bool has_failed;

static void keep_answer(uint64_t ticket, const struct device_time *time) {
    if (answer_count < MAX_BATCH) answers[answer_count++] = (struct answer){ticket, *time};
}

static const char *verdict(bool is_right) {
    has_failed |= !is_right;
    return is_right ? "ok" : "FAILED";
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quantile(double *values, size_t count, double share) {
    qsort(values, count, sizeof *values, compare);
    return values[(size_t)(share * (double)(count - 1) + 0.5)];
}

static double microseconds(uint64_t ns) {
    return (double)ns / MICROSECOND;
}

/* Batches of samples */

static void begin_batch(void) {
    static const struct spin_report zeros[MAX_BATCH];
    CUDA(cuMemcpyHtoD_v2, reports, zeros, sizeof zeros);
    CUDA(cuStreamSynchronize, NULL);
    sample_count = answer_count = 0;
}

static uint64_t next_report(void) {
    return reports + sample_count * sizeof(struct spin_report);
}

/* Call it just before the launch. Returns where the kernel is to report. */
static uint64_t add_sample(const struct timing_scope *scope, uint64_t length) {
    uint64_t report = next_report();
    samples[sample_count++] =
        (struct sample){.ticket = timing_ticket(scope), .length = length, .launched = clock_now()};
    return report;
}

static void wait_for(const struct cuda_stream *awaited) {
    timing_synchronize(awaited->handle);
    CUDA(cuStreamSynchronize, awaited->handle);
    uint64_t now = clock_now();
    for (size_t i = sample_count; i-- && !samples[i].waited;) samples[i].waited = now;
}

static void collect_answers(size_t expected) {
    /* The last event may come after the wait. */
    for (uint64_t pause = 100 * MICROSECOND; pause < 5 * SECOND; pause *= 2) {
        pass_time(pause);
        resolver_catch_up();
        answers_drain();
        if (answer_count >= expected) return;
    }
}

static void end_batch(void) {
    struct spin_report reported[MAX_BATCH];
    collect_answers(sample_count);
    CUDA(cuMemcpyDtoH_v2, reported, reports, sizeof reported);
    for (size_t i = 0; i < sample_count; i++) {
        struct sample *sample = &samples[i];
        if (reported[i].end) sample->length = reported[i].end - ~reported[i].inverted_start;
        for (size_t j = 0; j < answer_count; j++)
            if (answers[j].ticket == sample->ticket) sample->time = answers[j].time;
        if (sample->time.end) continue;
        puts("\nFAILED: an operator was not timed.");
        exit(EXIT_FAILURE);
    }
}

struct errors {
    double length_us, error_us, error_percent;
};

/* The medians over every `step`th sample. */
static struct errors errors_of(size_t first, size_t step) {
    double lengths[MAX_BATCH], errors[MAX_BATCH], percents[MAX_BATCH];
    size_t count = 0;
    for (size_t i = first; i < sample_count; i += step, count++) {
        lengths[count] = microseconds(samples[i].length);
        errors[count] = microseconds(samples[i].time.end - samples[i].time.start) - lengths[count];
        percents[count] = 100 * errors[count] / lengths[count];
    }
    return (struct errors){quantile(lengths, count, 0.5), quantile(errors, count, 0.5),
                           quantile(percents, count, 0.5)};
}

static bool is_accurate(struct errors errors) {
    return fabs(errors.error_percent) <= TOLERANCE_PERCENT;
}

/* A kernel starts after its launch and the kernels before it, and ends in time for those after it
 * to end before the wait does. Returns the farthest that a span lies outside that. */
static uint64_t worst_misplacement(size_t first, size_t step) {
    uint64_t worst = 0, earliest = 0, latest = UINT64_MAX;
    size_t count = (sample_count - first + step - 1) / step;
    for (size_t i = 0; i < count; i++) {
        const struct sample *forward = &samples[first + i * step];
        const struct sample *backward = &samples[first + (count - 1 - i) * step];
        earliest = later(earliest, forward->launched);
        latest = earlier(latest, backward->waited);
        worst = later(worst, elapsed(forward->time.start, earliest));
        worst = later(worst, elapsed(latest, backward->time.end));
        earliest += forward->length;
        latest -= backward->length;
    }
    return worst;
}

static void print_row(const char *name, size_t first, size_t step, const char *result) {
    struct errors errors = errors_of(first, step);
    printf("%-22s %10.1f %+10.1f %+9.2f %13.1f  %s\n", name, errors.length_us, errors.error_us,
           errors.error_percent, microseconds(worst_misplacement(first, step)), result);
}

/* The checks */

static void check_length(enum mode mode, uint64_t length) {
    size_t count = later(REPEATS, earlier(MAX_BATCH, 200 * MILLISECOND / length));
    struct timing_scope bulk = {0};
    begin_batch();
    if (mode == IN_BULK) bulk = timing_enter(stream.gpu, stream.handle);
    if (mode == FAR_AHEAD) spin(&stream, 20 * MILLISECOND, 0);
    while (sample_count < count) {
        struct timing_scope scope =
            mode == IN_BULK ? timing_enter_inner() : timing_enter(stream.gpu, stream.handle);
        timed_spin(&stream, length, add_sample(&scope, length));
        if (mode == SINGLY) wait_for(&stream);
        timing_leave(&scope, true);
    }
    wait_for(&stream);
    timing_leave(&bulk, true);
    end_batch();
    print_row(mode_names[mode], 0, 1,
              length < SHORTEST_JUDGED ? "-" : verdict(is_accurate(errors_of(0, 1))));
}

static unsigned blocks_that_fill_the_gpu(void) {
    enum { MULTIPROCESSOR_COUNT = 16, MAX_THREADS_PER_MULTIPROCESSOR = 39 };
    int multiprocessors, threads;
    CUDA(cuDeviceGetAttribute, &multiprocessors, MULTIPROCESSOR_COUNT, stream.device);
    CUDA(cuDeviceGetAttribute, &threads, MAX_THREADS_PER_MULTIPROCESSOR, stream.device);
    return (unsigned)(multiprocessors * (threads / SPIN_THREADS));
}

static void *run_small_kernel(void *unused) {
    const uint64_t length = 100 * MICROSECOND;
    CUDA(cuCtxSetCurrent, neighbour.context);
    struct timing_scope scope = timing_enter(neighbour.gpu, neighbour.handle);
    timed_spin(&neighbour, length, add_sample(&scope, length));
    timing_leave(&scope, true);
    return unused;
}

static void check_two_streams(void) {
    const uint64_t length = 50 * MILLISECOND;
    unsigned blocks = blocks_that_fill_the_gpu(), waves = 50;
    begin_batch();
    for (int i = 0; i < REPEATS; i++) {
        struct timing_scope scope = timing_enter(stream.gpu, stream.handle);
        spin_in_waves(&stream, length, add_sample(&scope, length), blocks, waves);
        timing_launched(0, UNIT_KERNELS, 0);
        timing_leave(&scope, true);
        pass_time(MILLISECOND);
        on_new_thread(run_small_kernel, NULL);
        CUDA(cuStreamSynchronize, neighbour.handle);
        wait_for(&stream);
    }
    end_batch();
    struct errors large = errors_of(0, 2), small = errors_of(1, 2);
    print_row("filling the GPU", 0, 2, verdict(is_accurate(large)));
    print_row("behind it, 2nd stream", 1, 2,
              verdict(100 * small.error_us <= TOLERANCE_PERCENT * large.length_us));
}

/* The resolver asks about an unfinished event meanwhile, which by default would end the capture. */
static void *capture_graph(uint64_t length, uint64_t report) {
    enum { KERNELS = 4 };
    void *graph = NULL;
    size_t nodes = 0;
    bool has_noticed = true;
    struct timing_scope scope = timing_enter(neighbour.gpu, neighbour.handle);
    timed_spin(&neighbour, 100 * MILLISECOND, 0);
    timing_leave(&scope, true);

    scope = timing_enter(stream.gpu, stream.handle);
    CUDA(cuStreamBeginCapture_v2, stream.handle, CAPTURE_MODE_GLOBAL);
    for (int i = 0; i < KERNELS; i++) {
        has_noticed &= timing_is_capturing();
        timed_spin(&stream, length / KERNELS, report);
        timing_resume(timing_pause(), false); /* tries to record an event */
    }
    resolver_catch_up();
    int result = cuda.cuStreamEndCapture(stream.handle, &graph);
    timing_leave(&scope, false);
    CUDA(cuStreamSynchronize, neighbour.handle);
    collect_answers(1);
    if (!result) CUDA(cuGraphGetNodes, graph, NULL, &nodes);
    if (has_noticed && nodes == KERNELS) return graph;
    printf("\nFAILED: a capture of %d kernels was %s, and ended with status %d and %zu nodes.\n",
           KERNELS, has_noticed ? "noticed" : "not noticed", result, nodes);
    exit(EXIT_FAILURE);
}

/* Each replay reports to the same place, so each is a batch. */
static void check_graph(void) {
    const uint64_t length = 8 * MILLISECOND;
    struct sample replays[REPEATS];
    begin_batch();
    void *executable = cuda_instantiate(capture_graph(length, next_report()));
    for (int i = 0; i < REPEATS; i++) {
        begin_batch();
        struct timing_scope scope = timing_enter(stream.gpu, stream.handle);
        add_sample(&scope, length);
        CUDA(cuGraphLaunch, executable, stream.handle);
        timing_launched(0, UNIT_KERNELS, 0);
        wait_for(&stream);
        timing_leave(&scope, true);
        end_batch();
        replays[i] = samples[0];
    }
    memcpy(samples, replays, sizeof replays);
    sample_count = REPEATS;
    print_row("a replayed graph", 0, 1, verdict(is_accurate(errors_of(0, 1))));
    puts("\nThe graph's capture was unharmed.");
}

/* The microseconds that this thread spends on each of a batch of empty kernels. */
static double host_time(enum mode mode, bool is_timed) {
    struct timing_scope bulk = {0}, scope = {0};
    begin_batch();
    uint64_t start = clock_now();
    if (is_timed && mode == IN_BULK) bulk = timing_enter(stream.gpu, stream.handle);
    for (int i = 0; i < MAX_BATCH; i++) {
        if (is_timed)
            scope = bulk.stream ? timing_enter_inner() : timing_enter(stream.gpu, stream.handle);
        (is_timed ? timed_spin : spin)(&stream, 0, 0);
        if (is_timed) timing_leave(&scope, true);
    }
    timing_leave(&bulk, true);
    uint64_t spent = clock_now() - start;
    wait_for(&stream);
    collect_answers(is_timed ? MAX_BATCH : 0);
    return microseconds(spent) / MAX_BATCH;
}

static void measure_cost(const char *name, enum mode mode) {
    enum { PAIRS = 41 };
    double untimed[PAIRS], added[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        double times[2];
        bool first = i % 2;
        times[first] = host_time(mode, first);
        times[!first] = host_time(mode, !first);
        untimed[i] = times[false];
        added[i] = times[true] - times[false];
    }
    printf("%-22s %10.2f %+10.2f   %+.2f to %+.2f\n", name, quantile(untimed, PAIRS, 0.5),
           quantile(added, PAIRS, 0.5), quantile(added, PAIRS, 0.25), quantile(added, PAIRS, 0.75));
}

int main(void) {
    static const uint64_t lengths[] = {10 * MICROSECOND, 100 * MICROSECOND, MILLISECOND,
                                       10 * MILLISECOND, 50 * MILLISECOND};
    char name[256];
    setvbuf(stdout, NULL, _IOLBF, 0);
    cuda_open();
    answers_open(keep_answer);
    stream = cuda_new_stream(0);
    neighbour = cuda_new_stream(0);
    CUDA(cuDeviceGetName, name, sizeof name, stream.device);
    CUDA(cuMemAlloc_v2, &reports, MAX_BATCH * sizeof(struct spin_report));
    /* The first launch loads the kernel, and wakes the GPU. */
    spin(&neighbour, MICROSECOND, 0);
    spin(&stream, 100 * MILLISECOND, 0);

    printf("GPU: %s\n\n", name);
    puts("Lengths and errors are medians. \"Misplaced\" is the farthest that a span lay outside\n"
         "the time in which its kernel can have run, by the host's clock.\n");
    printf("%-22s %10s %10s %9s %13s\n", "Kernels", "Length us", "Error us", "Error %",
           "Misplaced us");
    for (enum mode mode = 0; mode < MODES; mode++)
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
            check_length(mode, lengths[i]);
    check_two_streams();
    check_graph();

    printf("\n%-22s %10s %10s   %s\n", "Host time per operator", "Untimed us", "Added us",
           "Quartiles");
    measure_cost("alone", FAR_AHEAD);
    measure_cost("in a bulk", IN_BULK);

    printf("\n%s: kernels of 1 ms or more must be within %.0f%%, and none charged for another.\n",
           has_failed ? "FAILED" : "PASSED", TOLERANCE_PERCENT);
    return has_failed;
}
