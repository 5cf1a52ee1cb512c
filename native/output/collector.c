#include "output/collector.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/threads.h"
#include "device/resolver.h"
#include "messages.h"
#include "model/operators.h"
#include "model/pauses.h"
#include "model/run_totals.h"
#include "model/upkeep.h"
#include "model/waits.h"
#include "model/window_timeline.h"
#include "output/file/flusher.h"
#include "output/recording.h"
#include "record/calls.h"

#define WRITE_PERIOD (100 * MILLISECOND)
#define RESTING_PERIOD SECOND
/* A bulk frees its arrays at its end, well after the operators that last used them. */
#define LATEST_FREE (500 * MILLISECOND)
#define FLUSH_TIMEOUT (3 * SECOND)

/* A timeline, and the file that it goes to. */
struct writer {
    uint64_t dropped_before, skipped_before; /* in earlier recordings */
    uint64_t dropped_in_files;               /* by their sinks and their writes */
    struct recording recording;
    struct timeline timeline;
};

/* A forked child starts a new one, and leaves its parent's as it was. */
static struct collector {
    pthread_mutex_t mutex;
    struct mxp_run run;
    struct buffer description;
    sigset_t holders_signals; /* the mask to restore at collector_unlock */
    uint64_t flush;
    record_handler *apply; /* the first window changes it */
    struct writer *window; /* of `mxprof record`, or NULL */
    struct writer program;
} *collector;

static _Atomic pid_t owner; /* a forked child has no writer until it starts its own */
static _Atomic uint64_t last_flush, abandoned_at, abandoned_claim;
static _Atomic int ending, ending_status;
static atomic_bool is_frozen;

static uint64_t dropped_so_far(const struct writer *writer) {
    return writer->dropped_in_files + recording_dropped(&writer->recording) +
           writer->timeline.dropped + rings_dropped();
}

static uint64_t skipped_so_far(const struct writer *writer, enum ending how) {
    return writer->timeline.skipped + operators_abandoned(&writer->timeline, how);
}

static void submit(struct writer *writer, bool is_last) {
    struct timeline *timeline = &writer->timeline;
    memory_flush(&timeline->memory);
    enum ending how = (enum ending)ending;
    if (is_last && !timeline->is_window) how = END_LEFT;
    if (is_last && how == END_NONE) how = END_WINDOW;
    if (how != END_NONE) waits_explain_late(timeline, UINT64_MAX);
    step_times_settle(timeline, how != END_NONE && how != END_LEFT);
    /* Once it is paused, the file must soon be still. */
    timeline->memory.held.is_resting = timeline->paused_at && !timeline->pending;
    if (how != END_NONE || timeline->memory.held.is_resting)
        held_settle(&timeline->memory.held, timeline->sink, UINT64_MAX);
    struct process_report report = {dropped_so_far(writer), skipped_so_far(writer, how),
                                    texts_lost(), ending != END_NONE};
    if (!timeline->is_window) run_totals_report(report);
    struct process_state state = {.ending = how,
                                  .status = how == END_LEFT ? -1 : ending_status,
                                  .now = timeline->now,
                                  .dropped = report.dropped - writer->dropped_before,
                                  .skipped = report.skipped - writer->skipped_before,
                                  .pending = timeline->pending};
    recording_submit(&writer->recording, timeline, state, collector->flush, is_last);
    timeline->has_changed = false;
}

static void update_recording(struct writer *writer) {
    recording_update(&writer->recording, &writer->timeline, is_frozen);
}

static void apply(struct writer *writer, size_t ring_number, const struct record *record,
                  const uint64_t *payload) {
    collector->apply(&writer->timeline, ring_number, record, payload);
    if (!recording_has_batch(&writer->recording)) return;
    writer->timeline.now = later(writer->timeline.now, record->time);
    if (!is_frozen) submit(writer, false);
    update_recording(writer);
}

static void handle(void *unused, size_t ring_number, const struct record *record,
                   const uint64_t *payload) {
    (void)unused;
    apply(&collector->program, ring_number, record, payload);
    if (collector->window) apply(collector->window, ring_number, record, payload);
}

static void add_description(struct writer *writer) {
    recording_describe(&writer->recording, &collector->description);
    writer->timeline.has_changed = true;
}

static void begin_recording(struct writer *writer, struct trace_file *file) {
    struct timeline *timeline = &writer->timeline;
    recording_begin(&writer->recording, file, timeline);
    writer->dropped_before = dropped_so_far(writer);
    writer->skipped_before = timeline->skipped;
    update_recording(writer);
}

static void move_to(struct trace_file *file) {
    struct writer *writer = &collector->program;
    struct timeline *timeline = &writer->timeline;
    /* The last submission closes the file, so this comes before it. */
    uint64_t dropped = recording_dropped(&writer->recording);
    if (writer->recording.file) submit(writer, true);
    writer->dropped_in_files += dropped;
    timeline->process.sampled_at = 0;
    begin_recording(writer, file);
    memory_forget_peaks(&timeline->memory, timeline->now);
    add_description(writer);
}

static void drain(void) {
    struct trace_file *claimed;
    update_recording(&collector->program);
    if (collector->window) update_recording(collector->window);
    uint64_t now = collector->program.timeline.now = rings_drain(handle, NULL);
    if (collector->window) collector->window->timeline.now = now;
    if (flusher_take_claimed(&claimed)) move_to(claimed);
}

static bool needs_writing(const struct writer *writer) {
    const struct timeline *timeline = &writer->timeline;
    return recording_is_due(&writer->recording, timeline,
                            timeline->has_changed || timeline_has_open_spans(timeline));
}

static void write_if_needed(struct writer *writer, bool is_due, bool is_asked) {
    struct timeline *timeline = &writer->timeline;
    if (timeline_is_running(timeline) && (is_due || (is_asked && ending != END_NONE)))
        process_sample(&timeline->process, timeline->sink, timeline->now);
    if (is_due) upkeep_run(timeline);
    if (is_due && timeline->memory.held.count)
        held_settle(
            &timeline->memory.held, timeline->sink,
            elapsed(LATEST_FREE, graph_first_pending_push(&timeline->graph, timeline->now)));
    if (is_asked || (is_due && needs_writing(writer))) submit(writer, false);
}

/* A resumption, a flush and a ring that fills all wake the collector. */
static bool is_at_rest(void) {
    const struct writer *writer = &collector->program;
    return writer->timeline.paused_at && !writer->timeline.pending && !collector->window &&
           !needs_writing(writer) && !threads_may_outlive_program();
}

/* A process ends with its last thread, as a child forked from a thread does. Ours are not to count.
 * exit() waits for the collector, so it needs another thread. */
static void exit_with_success(void) {
    exit(EXIT_SUCCESS);
}

/* Writes of full batches do not restart the period, or a busy process would never be sampled. */
static void collect(void) {
    static const struct thread exiting = {"mxprof-exit", exit_with_success};
    for (uint64_t sleep = WRITE_PERIOD, period_began = 0;;) {
        wakeup_wait(&rings_wakeup, sleep);
        pthread_mutex_lock(&collector->mutex);
        uint64_t flush = last_flush;
        drain();
        uint64_t now = collector->program.timeline.now;
        bool is_due = !is_frozen && now - period_began >= WRITE_PERIOD;
        bool is_asked = flush != collector->flush;
        if (is_due) period_began = now;
        /* The flush counts as served with the first write that has its number. */
        if (collector->window) write_if_needed(collector->window, is_due, is_asked);
        collector->flush = flush;
        write_if_needed(&collector->program, is_due, is_asked);
        sleep = is_at_rest() ? RESTING_PERIOD : WRITE_PERIOD - (now - period_began) % WRITE_PERIOD;
        pthread_mutex_unlock(&collector->mutex);
        /* Starting a thread takes malloc's locks, which a dying thread may hold. */
        if (is_frozen) continue;
        messages_send();
        if (threads_outlive_program()) thread_start(&exiting);
    }
}

static void stop_in_child(void) {
    owner = 0;
    rings_reset_in_child();
    calls_reset_in_child();
    descriptors_close_in_child();
}

static bool copy_run(struct mxp_run *copy, const struct mxp_run *run) {
    *copy = *run;
    return (copy->id_json = strdup(run->id_json)) && (copy->job_json = strdup(run->job_json)) &&
           (copy->host_json = strdup(run->host_json)) &&
           (copy->other_members_json = strdup(run->other_members_json));
}

bool collector_start(const struct mxp_run *run) {
    static const struct thread thread = {"mxprof-collect", collect};
    static bool has_started_before;
    if (!(collector = calloc(1, sizeof *collector))) return false;
    pthread_mutex_init(&collector->mutex, NULL);
    if (!copy_run(&collector->run, run)) return false;
    collector->apply = records_apply;
    struct timeline *timeline = &collector->program.timeline;
    timeline->sink = timeline->memory.sink = &collector->program.recording.sink;
    timeline->pid = (uint32_t)getpid();
    timeline->now = clock_now();
    recording_begin(&collector->program.recording, NULL, timeline);
    descriptor_open(&timeline->process.statm, "/proc/self/statm", O_RDONLY);
    last_flush = abandoned_claim = 0;
    abandoned_at = UINT64_MAX;
    collector_set_ending(END_NONE, -1, false);
    if (!has_started_before && pthread_atfork(NULL, NULL, stop_in_child)) return false;
    has_started_before = true;
    run_totals_begin_process();
    if (!flusher_start() || !thread_start_permanent(&thread)) return false;
    threads_watch_program();
    rings_open();
    owner = getpid();
    return true;
}

bool collector_is_running(void) {
    return owner == getpid();
}

void collector_set_ending(enum ending how, int status, bool is_imminent) {
    is_frozen = is_imminent;
    ending_status = status;
    ending = how;
}

bool collector_flush(void) {
    if (!collector_is_running()) return true;
    resolver_catch_up();
    uint64_t flush = ++last_flush, deadline = clock_now() + FLUSH_TIMEOUT;
    wakeup_send(&rings_wakeup);
    while (flusher_served() < flush) {
        /* One stall is waited for once. */
        if (flusher_served() == abandoned_at) return true;
        if (clock_now() > deadline) {
            abandoned_at = flusher_served();
            return false;
        }
        clock_sleep(100 * MICROSECOND);
    }
    return true;
}

/* A signal's handler would wait for the collector, which would wait for this thread. */
struct timeline *collector_lock(void) {
    if (!collector_is_running()) return NULL;
    resolver_catch_up();
    sigset_t signals = signals_block();
    pthread_mutex_lock(&collector->mutex);
    collector->holders_signals = signals;
    drain();
    return &collector->program.timeline;
}

void collector_unlock(void) {
    sigset_t signals = collector->holders_signals;
    pthread_mutex_unlock(&collector->mutex);
    signals_restore(&signals);
}

bool mxp_use_file(const char *path) {
    if (!collector_is_running()) return true;
    sigset_t signals = signals_block();
    uint64_t claim = flusher_claim(path, &collector->run);
    signals_restore(&signals);
    /* One stall is waited for once. */
    uint64_t deadline = flusher_has_claimed(abandoned_claim) ? clock_now() + FLUSH_TIMEOUT : 0;
    while (!flusher_has_claimed(claim)) {
        if (clock_now() > deadline) {
            abandoned_claim = claim;
            return false;
        }
        clock_sleep(50 * MICROSECOND);
    }
    if (collector_lock()) collector_unlock();
    messages_flush();
    return true;
}

void mxp_set_run_start(uint64_t unix_ns) {
    if (collector_is_running()) collector->run.start_unix_ns = unix_ns;
}

void mxp_describe_process(const char *events) {
    if (!collector_lock()) return;
    collector->description.length = 0;
    buffer_add_text(&collector->description, events);
    add_description(&collector->program);
    if (collector->window) add_description(collector->window);
    collector_unlock();
}

void mxp_health(struct mxp_health *health) {
    const struct timeline *timeline = collector_lock();
    *health = (struct mxp_health){0};
    if (!timeline) return;
    const struct trace_file *file = collector->program.recording.file;
    health->dropped = dropped_so_far(&collector->program);
    health->skipped = skipped_so_far(&collector->program, (enum ending)ending);
    health->launches = timeline->launches;
    health->lost_names = texts_lost();
    health->truncated = recording_is_full(&collector->program.recording);
    health->replaced_another = file && file->replaced_another;
    snprintf(health->path, sizeof health->path, "%s", file ? file->path : "");
    collector_unlock();
}

const struct mxp_run *collector_run(void) {
    return &collector->run;
}

static void set_windows_mode(uint32_t mode) {
    struct timeline *timeline = &collector->window->timeline;
    struct record record = {.time = timeline->now, .kind = REC_MODE, .value = mode};
    records_apply(timeline, 0, &record, NULL);
}

bool collector_open_window(struct trace_file *file) {
    struct writer *window = heap_take(sizeof *window);
    const struct timeline *program = window ? collector_lock() : NULL;
    if (!program) {
        heap_free(window);
        return false;
    }
    collector->window = window;
    collector->apply = pauses_apply_if_wanted;
    struct timeline *timeline = &window->timeline;
    timeline->sink = timeline->memory.sink = &window->recording.sink;
    window_timeline_begin(timeline, program, file->origin);
    begin_recording(window, file);
    add_description(window);
    set_windows_mode(calls_set_window(true));
    process_sample(&timeline->process, timeline->sink, timeline->now);
    collector_unlock();
    return true;
}

void collector_pause_window(void) {
    if (!collector_lock()) return;
    calls_set_window(false);
    set_windows_mode(0);
    collector_unlock();
}

struct window_state collector_window_state(void) {
    if (!collector_lock()) return (struct window_state){0};
    const struct writer *window = collector->window;
    struct window_state state = {.pending = window->timeline.pending,
                                 .dropped = dropped_so_far(window) - window->dropped_before,
                                 .has_open_spans = timeline_has_open_spans(&window->timeline),
                                 .is_full = recording_is_full(&window->recording)};
    collector_unlock();
    return state;
}

void collector_close_window(void) {
    if (!collector_lock()) return;
    struct writer *window = collector->window;
    submit(window, true);
    collector->window = NULL;
    recording_begin(&window->recording, NULL, &window->timeline);
    window_timeline_clear(&window->timeline);
    heap_free(window);
    collector_unlock();
}
