#include "write/collector.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/threads.h"
#include "file/flusher.h"
#include "messages.h"
#include "record/calls.h"
#include "write/endings.h"

#define WRITE_PERIOD (100 * MILLISECOND)
#define FLUSH_PATIENCE (3 * SECOND)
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
    uint64_t now, ticket, events_submitted;
    uint64_t body_limit; /* the length at which to look at the size limit and the backlog again */
    uint64_t dropped_before, ring_drops_before; /* in earlier stays */
    bool warned_of_stall;
    struct timeline timeline;
} *collector;

static _Atomic pid_t owner; /* a forked child has no writer until it starts its own */
static _Atomic uint64_t last_ticket, abandoned_at, abandoned_claim;
static _Atomic int ending, ending_status;
static atomic_bool is_frozen;

static uint64_t dropped_in_stay(void) {
    return collector->timeline.stay.dropped + rings_dropped() - collector->ring_drops_before +
           (collector->file ? collector->file->lost_events : 0);
}

static void submit(bool is_last) {
    struct timeline *timeline = &collector->timeline;
    struct buffer tail = {0};
    memory_settle(&timeline->memory);
    struct process_state state = {is_last ? END_LEFT : (enum ending)ending,
                                  is_last ? -1 : ending_status, dropped_in_stay(), collector->now};
    if (collector->file) timeline_write_tail(timeline, &state, &tail);
    struct delivery delivery = {collector->file, is_last, collector->ticket,
                                timeline->stay.events - collector->events_submitted};
    flusher_submit(&delivery, &timeline->stay.body, &tail);
    buffer_free(&tail);
    collector->events_submitted = timeline->stay.events;
    timeline->has_changed = false;
}

/* Decides whether events still go into the timeline, and when to decide again. */
static void review_intake(void) {
    struct stay *stay = &collector->timeline.stay;
    const struct trace_file *file = collector->file;
    collector->body_limit = BATCH_BYTES;
    if (!file || stay->intake == INTAKE_FULL) return;
    uint64_t backlog = flusher_backlog(), ratio = file->compressed ? USUAL_COMPRESSION : 1;
    uint64_t limit = file->max_size - earlier(file->max_size / 4, TAIL_ALLOWANCE);
    uint64_t size = file->size + (backlog + stay->body.length) / ratio;
    if (size >= limit) {
        if (stay->events)
            warn_user("%s has reached MXPROF_MAX_SIZE, so its timeline stops here; totals stay "
                      "exact. Raise the limit, or record less with MXPROF_STEPS",
                      file->path);
        stay->intake = INTAKE_FULL;
        return;
    }
    bool is_stalled = backlog + stay->body.length > MAX_BACKLOG;
    if (is_stalled && !is_frozen && !collector->warned_of_stall) {
        collector->warned_of_stall = true;
        warn_user("writing %s has fallen behind, so events are dropped from its timeline, and "
                  "counted; totals stay exact. Set MXPROF_OUTPUT to a faster disk",
                  file->path);
    }
    stay->intake = is_stalled || file->has_failed ? INTAKE_BLOCKED : INTAKE_OPEN;
    uint64_t rest_of_batch = BATCH_BYTES - stay->body.length % BATCH_BYTES;
    collector->body_limit = stay->body.length + earlier(rest_of_batch, limit - size);
}

static void handle(void *timeline, size_t ring_number, const struct record *record,
                   const uint64_t *payload) {
    timeline_handle(timeline, ring_number, record, payload);
    if (collector->timeline.stay.body.length < collector->body_limit) return;
    collector->now = later(collector->now, record->time);
    if (!is_frozen) submit(false);
    review_intake();
}

static void add_description(void) {
    struct timeline *timeline = &collector->timeline;
    if (collector->file)
        buffer_add(&timeline->stay.body, collector->description.bytes,
                   collector->description.length);
    timeline->has_changed = true;
}

static void move_to(struct trace_file *file) {
    struct timeline *timeline = &collector->timeline;
    collector->dropped_before += dropped_in_stay();
    if (collector->file) submit(true);
    collector->ring_drops_before = rings_dropped();
    collector->events_submitted = 0;
    collector->file = file;
    stay_begin(&timeline->stay, file, collector->now);
    review_intake();
    memory_forget_peaks(&timeline->memory, collector->now);
    add_description();
}

static void drain(void) {
    struct trace_file *claimed;
    review_intake();
    collector->now = rings_drain(handle, &collector->timeline);
    if (flusher_take_claimed(&claimed)) move_to(claimed);
}

static bool has_open_spans(const struct timeline *timeline) {
    for (size_t i = 0; i < timeline->track_count; i++)
        if (timeline->tracks[i].depth) return true;
    return timeline->tasks.count || timeline->async_ops.count || timeline->suspended.count;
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
        bell_wait(&rings_bell, sleep);
        pthread_mutex_lock(&collector->mutex);
        uint64_t ticket = last_ticket;
        drain();
        bool is_due = !is_frozen && collector->now - period_began >= WRITE_PERIOD;
        bool is_asked = ticket != collector->ticket;
        if (is_due) period_began = collector->now;
        struct timeline *timeline = &collector->timeline;
        if (timeline->recording_since && (is_due || (is_asked && ending != END_NONE)))
            process_sample(&timeline->process, &timeline->stay, collector->now);
        bool has_news =
            timeline->has_changed || timeline->stay.body.length || has_open_spans(timeline);
        if (is_asked || (is_due && has_news)) {
            collector->ticket = ticket;
            submit(false);
        }
        sleep = WRITE_PERIOD - (collector->now - period_began) % WRITE_PERIOD;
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
    endings_reset_in_child();
}

static bool copy_run(struct mxp_run *copy, const struct mxp_run *run) {
    *copy = *run;
    return (copy->id_json = strdup(run->id_json)) && (copy->job_json = strdup(run->job_json)) &&
           (copy->host_json = strdup(run->host_json)) &&
           (copy->other_members_json = strdup(run->other_members_json));
}

bool mxp_start(const struct mxp_run *run) {
    static const struct thread thread = {"mxprof-collect", collect};
    static bool has_started_before;
    if (collector_is_running()) return true;
    if (!(collector = calloc(1, sizeof *collector))) return false;
    pthread_mutex_init(&collector->mutex, NULL);
    if (!copy_run(&collector->run, run)) return false;
    collector->timeline.memory.stay = &collector->timeline.stay;
    stay_begin(&collector->timeline.stay, NULL, clock_now());
    process_open(&collector->timeline.process);
    last_ticket = abandoned_claim = 0;
    abandoned_at = UINT64_MAX;
    collector_set_ending(END_NONE, -1, false);
    if (!has_started_before && (pthread_atfork(NULL, NULL, stop_in_child) || !endings_watch_exit()))
        return false;
    has_started_before = true;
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
    uint64_t ticket = ++last_ticket, deadline = clock_now() + FLUSH_PATIENCE;
    bell_ring(&rings_bell);
    while (flusher_served() < ticket) {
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
struct timeline *collector_borrow(sigset_t *signals, uint64_t *now) {
    if (!collector_is_running()) return NULL;
    *signals = signals_block();
    pthread_mutex_lock(&collector->mutex);
    drain();
    *now = collector->now;
    return &collector->timeline;
}

void collector_return(const sigset_t *signals) {
    pthread_mutex_unlock(&collector->mutex);
    signals_restore(signals);
}

bool mxp_use_file(const char *path) {
    if (!collector_is_running()) return true;
    sigset_t signals = signals_block();
    uint64_t claim = flusher_claim(path, &collector->run), now;
    signals_restore(&signals);
    /* One stall is waited for once. */
    uint64_t deadline = flusher_has_claimed(abandoned_claim) ? clock_now() + FLUSH_PATIENCE : 0;
    while (!flusher_has_claimed(claim)) {
        if (clock_now() > deadline) {
            abandoned_claim = claim;
            return false;
        }
        clock_sleep(50 * MICROSECOND);
    }
    if (collector_borrow(&signals, &now)) collector_return(&signals);
    messages_flush();
    return true;
}

void mxp_describe_process(const char *events) {
    sigset_t signals;
    uint64_t now;
    if (!collector_borrow(&signals, &now)) return;
    collector->description.length = 0;
    buffer_add_text(&collector->description, events);
    add_description();
    collector_return(&signals);
}

void mxp_health(struct mxp_health *health) {
    sigset_t signals;
    uint64_t now;
    const struct timeline *timeline = collector_borrow(&signals, &now);
    *health = (struct mxp_health){0};
    if (!timeline) return;
    const struct trace_file *file = collector->file;
    uint64_t abandoned = operators_abandoned(timeline, (enum ending)ending);
    health->dropped = collector->dropped_before + dropped_in_stay();
    health->skipped = timeline->skipped + abandoned;
    health->lost_names = texts_lost();
    health->truncated = timeline->stay.intake == INTAKE_FULL;
    health->replaced_another = file && file->replaced_another;
    snprintf(health->path, sizeof health->path, "%s", file ? file->path : "");
    collector_return(&signals);
}
