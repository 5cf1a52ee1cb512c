#include "output/collector.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/threads.h"
#include "device/resolver.h"
#include "messages.h"
#include "model/operators.h"
#include "model/records.h"
#include "model/run_totals.h"
#include "model/waits.h"
#include "output/file/flusher.h"
#include "output/json_sink.h"
#include "record/calls.h"

#define WRITE_PERIOD (100 * MILLISECOND)
#define IDLE_WRITE_PERIOD (900 * MILLISECOND) /* keeps `last_ts` within a second */
/* A bulk frees its arrays at its end, well after the operators that last used them. */
#define LATEST_FREE (500 * MILLISECOND)
#define FLUSH_TIMEOUT (3 * SECOND)
enum {
    BATCH_BYTES = 512 * 1024,
    MAX_BACKLOG = 10 * 1024 * 1024,
    TAIL_ALLOWANCE = 256 * 1024, /* of the size limit */
    USUAL_COMPRESSION = 8,
};

/* A forked child starts a new one, and leaves its parent's as it was. */
static struct collector {
    pthread_mutex_t mutex;
    struct mxp_run run;
    struct trace_file *file;
    struct buffer description;
    sigset_t holders_signals; /* the mask to restore at collector_unlock */
    uint64_t flush, events_submitted, submitted_at;
    uint64_t body_limit; /* the length at which to look at the size limit and the backlog again */
    uint64_t dropped_before, skipped_before; /* in earlier recordings */
    uint64_t dropped_in_files;               /* by their sinks and their writes */
    bool warned_of_stall;
    struct json_sink json;
    struct timeline timeline;
} *collector;

static _Atomic pid_t owner; /* a forked child has no writer until it starts its own */
static _Atomic uint64_t last_flush, abandoned_at, abandoned_claim;
static _Atomic int ending, ending_status;
static atomic_bool is_frozen;

static uint64_t dropped_so_far(void) {
    return collector->dropped_in_files + collector->json.dropped + collector->timeline.dropped +
           rings_dropped() + (collector->file ? collector->file->lost_events : 0);
}

static uint64_t skipped_so_far(enum ending how) {
    return collector->timeline.skipped + operators_abandoned(&collector->timeline, how);
}

static void submit(bool is_last) {
    struct timeline *timeline = &collector->timeline;
    struct buffer tail = {0};
    memory_flush(&timeline->memory);
    enum ending how = is_last ? END_LEFT : (enum ending)ending;
    if (how != END_NONE) waits_explain_late(timeline, UINT64_MAX);
    /* Once it is paused, the file must soon be still. */
    if (how != END_NONE || (timeline->paused_at && !timeline->pending))
        held_settle(&timeline->memory.held, timeline->sink, UINT64_MAX);
    struct process_report report = {dropped_so_far(), skipped_so_far(how), texts_lost(),
                                    ending != END_NONE};
    run_totals_report(report);
    struct process_state state = {.recording = collector->json.recording,
                                  .ending = how,
                                  .status = is_last ? -1 : ending_status,
                                  .now = collector->timeline.now,
                                  .dropped = report.dropped - collector->dropped_before,
                                  .skipped = report.skipped - collector->skipped_before,
                                  .pending = timeline->pending,
                                  .is_truncated = collector->json.state == SINK_FULL};
    if (collector->file) json_sink_write_tail(&collector->json, timeline, &state, &tail);
    struct write_request request = {collector->file, is_last, collector->flush,
                                    collector->json.events - collector->events_submitted};
    flusher_submit(&request, &collector->json.body, &tail);
    buffer_free(&tail);
    collector->events_submitted = collector->json.events;
    collector->submitted_at = timeline->now;
    timeline->has_changed = false;
}

/* Decides whether events still go into the timeline, and when to decide again. */
static void update_sink_state(void) {
    struct json_sink *json = &collector->json;
    const struct trace_file *file = collector->file;
    collector->body_limit = BATCH_BYTES;
    if (!file || json->state == SINK_FULL) return;
    uint64_t backlog = flusher_backlog(), ratio = file->compressed ? USUAL_COMPRESSION : 1;
    uint64_t limit =
        file->max_size - earlier(file->max_size / 4, TAIL_ALLOWANCE) - json_sink_tail_room(file);
    uint64_t size = file->size + (backlog + json->body.length) / ratio;
    if (size >= limit) {
        if (json->events)
            warn_user("%s has reached MXPROF_MAX_SIZE, so its timeline stops here; totals stay "
                      "exact. Raise the limit, or record less with MXPROF_STEPS",
                      file->path);
        json->state = SINK_FULL;
        return;
    }
    bool is_stalled = backlog + json->body.length > MAX_BACKLOG;
    if (is_stalled && !is_frozen && !collector->warned_of_stall) {
        collector->warned_of_stall = true;
        warn_user("writing %s has fallen behind, so events are dropped from its timeline, and "
                  "counted; totals stay exact. Set MXPROF_OUTPUT to a faster disk",
                  file->path);
    }
    json->state = is_stalled || file->has_failed ? SINK_BLOCKED : SINK_OPEN;
    uint64_t rest_of_batch = BATCH_BYTES - json->body.length % BATCH_BYTES;
    collector->body_limit = json->body.length + earlier(rest_of_batch, limit - size);
}

static void handle(void *timeline, size_t ring_number, const struct record *record,
                   const uint64_t *payload) {
    records_apply(timeline, ring_number, record, payload);
    if (collector->json.body.length < collector->body_limit) return;
    collector->timeline.now = later(collector->timeline.now, record->time);
    if (!is_frozen) submit(false);
    update_sink_state();
}

static void add_description(void) {
    struct timeline *timeline = &collector->timeline;
    if (collector->file)
        buffer_add(&collector->json.body, collector->description.bytes,
                   collector->description.length);
    timeline->has_changed = true;
}

static void move_to(struct trace_file *file) {
    struct timeline *timeline = &collector->timeline;
    /* The last submission closes the file, so this comes before it. */
    uint64_t lost = collector->file ? collector->file->lost_events : 0;
    if (collector->file) submit(true);
    collector->dropped_in_files += collector->json.dropped + lost;
    collector->events_submitted = timeline->process.sampled_at = 0;
    collector->file = file;
    json_sink_begin(&collector->json, file, collector->timeline.now);
    collector->dropped_before = dropped_so_far();
    collector->skipped_before = timeline->skipped;
    update_sink_state();
    memory_forget_peaks(&timeline->memory, collector->timeline.now);
    add_description();
}

static void drain(void) {
    struct trace_file *claimed;
    update_sink_state();
    collector->timeline.now = rings_drain(handle, &collector->timeline);
    if (flusher_take_claimed(&claimed)) move_to(claimed);
}

static bool has_open_spans(const struct timeline *timeline) {
    for (size_t i = 0; i < timeline->track_count; i++)
        for (size_t depth = 0; depth < timeline->tracks[i].depth; depth++)
            /* A program that runs inside an import must find its file still while it is paused. */
            if (timeline->tracks[i].stack[depth].call.category != CAT_SETUP || !timeline->paused_at)
                return true;
    return timeline->tasks.count || timeline->async_ops.count || timeline->suspended.count ||
           timeline->launched.count;
}

static bool has_news(const struct timeline *timeline) {
    return timeline->has_changed || collector->json.body.length || has_open_spans(timeline) ||
           (timeline_is_running(timeline) &&
            elapsed(collector->submitted_at, timeline->now) >= IDLE_WRITE_PERIOD);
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
        bool is_due = !is_frozen && collector->timeline.now - period_began >= WRITE_PERIOD;
        bool is_asked = flush != collector->flush;
        if (is_due) period_began = collector->timeline.now;
        struct timeline *timeline = &collector->timeline;
        if (timeline_is_running(timeline) && (is_due || (is_asked && ending != END_NONE)))
            process_sample(&timeline->process, timeline->sink, collector->timeline.now);
        if (is_due && timeline->memory.held.count)
            held_settle(
                &timeline->memory.held, timeline->sink,
                elapsed(LATEST_FREE, graph_first_pending_push(&timeline->graph, timeline->now)));
        if (is_asked || (is_due && has_news(timeline))) {
            collector->flush = flush;
            submit(false);
        }
        sleep = WRITE_PERIOD - (collector->timeline.now - period_began) % WRITE_PERIOD;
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
    struct timeline *timeline = &collector->timeline;
    timeline->sink = timeline->memory.sink = &collector->json.sink;
    timeline->pid = (uint32_t)getpid();
    json_sink_begin(&collector->json, NULL, clock_now());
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
    return &collector->timeline;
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

void mxp_describe_process(const char *events) {
    if (!collector_lock()) return;
    collector->description.length = 0;
    buffer_add_text(&collector->description, events);
    add_description();
    collector_unlock();
}

void mxp_health(struct mxp_health *health) {
    const struct timeline *timeline = collector_lock();
    *health = (struct mxp_health){0};
    if (!timeline) return;
    const struct trace_file *file = collector->file;
    health->dropped = dropped_so_far();
    health->skipped = skipped_so_far((enum ending)ending);
    health->launches = timeline->launches;
    health->lost_names = texts_lost();
    health->truncated = collector->json.state == SINK_FULL;
    health->replaced_another = file && file->replaced_another;
    snprintf(health->path, sizeof health->path, "%s", file ? file->path : "");
    collector_unlock();
}
