#include "output/recording.h"

#include "messages.h"
#include "output/file/flusher.h"

#define IDLE_WRITE_PERIOD (900 * MILLISECOND) /* keeps `last_ts` within a second */
#define FULL_WRITE_PERIOD (1900 * MILLISECOND)
enum {
    BATCH_BYTES = 512 * 1024,
    MAX_BACKLOG = 10 * 1024 * 1024,
    USUAL_COMPRESSION = 8,
    MAX_STACK_TEXT_BYTES = 8 << 20,
    FLOW_ID_BITS = 32,
    FRAME_IDS_OF_RECORDING = 100000,
};
_Static_assert(+MAX_FRAMES < FRAME_IDS_OF_RECORDING, "no two recordings share a frame's id");

/* Whether one more event goes into the body. Either way it is counted. */
static bool admits(struct recording *recording) {
    recording->events += recording->state == FILE_OPEN;
    recording->dropped += recording->state == FILE_BLOCKED;
    return recording->state == FILE_OPEN;
}

static void add(struct recording *recording, const struct event *event) {
    if (admits(recording)) json_write(&recording->writer, event);
    if (recording->state == FILE_BLOCKED) sums_add(&recording->tail.sums, event);
    if (recording->state != FILE_FULL) return;
    intervals_add(&recording->tail.intervals, event);
    excerpts_add(&recording->tail.excerpts, event);
}

static void add_span(struct sink *sink, const struct span *span, const char *track) {
    struct recording *recording = (struct recording *)sink;
    struct cause causes[MAX_CAUSES];
    struct event event = event_of_span(span, track, causes);
    /* An earlier call is in another file. */
    if (span->flow_start && span->flow_start >= recording->began && recording->file)
        event.flow = ((uint64_t)recording->file->recording << FLOW_ID_BITS) +
                     recording->flows++ % UINT32_MAX + 1;
    add(recording, &event);
}

static void add_counter(struct sink *sink, const struct counter *counter, uint64_t time,
                        int64_t value) {
    struct recording *recording = (struct recording *)sink;
    struct event event = {time, time, EVENT_COUNTER, .counter = *counter, .value = value};
    intervals_note_counter(&recording->tail.intervals, &event);
    add(recording, &event);
}

static void add_marker(struct sink *sink, const struct record *record, uint32_t tid) {
    add((struct recording *)sink,
        &(struct event){record->time, record->time, EVENT_MARKER, tid, .marker = record});
}

static void add_sample(struct sink *sink, const struct stack_sample *sample) {
    struct recording *recording = (struct recording *)sink;
    struct event event = event_of_sample(*sample, recording->tail.not_before);
    /* Its first part is the timeline's, and has no other place than the sums. */
    uint64_t cut = recording->tail.truncated_at;
    if (event.start < cut && event.end > cut) {
        sums_add(&recording->tail.sums,
                 &(struct event){event.start, cut, EVENT_SAMPLE, .sample = *sample});
        event = event_of_sample(*sample, cut);
    }
    add(recording, &event);
}

static void add_pause(struct sink *sink, uint64_t from, uint64_t until) {
    struct recording *recording = (struct recording *)sink;
    from = earlier(later(from, recording->tail.not_before), until);
    /* No excerpt takes what began in the timeline. */
    uint64_t cut = recording->tail.truncated_at;
    if (from < cut && until > cut) {
        recording->tail.paused_from = from;
        from = cut;
    }
    add(recording, &(struct event){from, until, .kind = EVENT_PAUSE});
}

static void add_child_death(struct sink *sink, const struct child_death *death) {
    struct recording *recording = (struct recording *)sink;
    if (admits(recording))
        json_child_death(&recording->writer.out, death);
    else
        tail_add_death(&recording->tail, death);
}

static void add_held(struct sink *sink, const struct held_step *step) {
    struct recording *recording = (struct recording *)sink;
    if (admits(recording)) json_write_held(&recording->writer, step);
    if (recording->state == FILE_FULL) intervals_add_held(&recording->tail.intervals, step);
}

static void add_out_of_memory(struct sink *sink, const struct out_of_memory *failure) {
    struct recording *recording = (struct recording *)sink;
    struct json_writer *writer = &recording->writer;
    if (admits(recording))
        json_out_of_memory(&writer->out, failure,
                           json_describe_stack(writer, failure->origin.stack), MAX_OWNERS);
    else if (recording->file)
        tail_add_out_of_memory(&recording->tail, failure);
}

static void add_step_time(struct sink *sink, const struct step_time *step) {
    struct recording *recording = (struct recording *)sink;
    struct tail *tail = &recording->tail;
    tail->has_steps = true;
    if (recording->state != FILE_FULL || step->marked_at <= tail->truncated_at) return;
    struct step_time time = *step;
    uint64_t usual = intervals_add_step(&tail->intervals, &time);
    /* The time between a server's steps goes into waiting for requests. */
    bool is_idle = time.loop.is_inference && 2 * time.parts[PART_ASLEEP] > (int64_t)time.ns;
    if (time.kind != STEP_OVER || !is_idle) excerpts_offer_step(&tail->excerpts, &time, usual);
}

void recording_begin(struct recording *recording, struct trace_file *file,
                     const struct timeline *timeline) {
    bool follows_another = recording->tail.not_before || recording->file;
    buffer_free(&recording->body);
    tail_clear(&recording->tail);
    json_notes_forget(&recording->notes);
    memset(recording, 0, offsetof(struct recording, tail));
    recording->sink =
        (struct sink){add_span,        add_counter, add_marker,        add_sample,   add_pause,
                      add_child_death, add_held,    add_out_of_memory, add_step_time};
    recording->began = timeline->now;
    recording->tail.not_before = follows_another ? timeline->now : 0;
    if (!(recording->file = file)) return;
    recording->state = FILE_OPEN;
    recording->tail.body = &recording->writer;
    recording->tail.file = file;
    struct json_writer *writer = &recording->writer;
    writer->out = (struct json_out){&recording->body, (uint32_t)getpid(), file->origin,
                                    (uint64_t)file->recording * FRAME_IDS_OF_RECORDING};
    writer->notes = &recording->notes;
    writer->notes->text = &recording->body;
    writer->notes->room = file->max_size / 8;
    writer->notes->stack_text_room = earlier(MAX_STACK_TEXT_BYTES, file->max_size / 8);
}

void recording_describe(struct recording *recording, const struct buffer *events) {
    bool is_full = recording->state == FILE_FULL;
    if (is_full) recording->tail.description.length = 0;
    if (recording->file)
        buffer_add(is_full ? &recording->tail.description : &recording->body, events->bytes,
                   events->length);
}

static void begin_history(struct recording *recording, const struct timeline *timeline) {
    struct tail *tail = &recording->tail;
    bool is_helper = recording->file->recording && !tail->has_steps;
    if (recording->events && !is_helper && !recording->file->is_window)
        warn_user(
            "%s has reached MXPROF_MAX_SIZE. From here on it keeps exact totals, a coarser "
            "history, and detail for the latest and the slowest moments. Raise the limit for more",
            recording->file->path);
    recording->state = FILE_FULL;
    tail->truncated_at = timeline->now;
    intervals_begin(&tail->intervals, timeline, timeline->now);
    excerpts_begin(&tail->excerpts, &tail->sums, tail_usual_capacity(tail), timeline->now);
}

void recording_update(struct recording *recording, const struct timeline *timeline,
                      bool expects_stall) {
    const struct trace_file *file = recording->file;
    recording->body_limit = BATCH_BYTES;
    if (!file) return;
    /* Other processes filled the file first, so the last of the body did not get in. */
    if (file->has_refused_body && !recording->knows_of_refusal) {
        recording->knows_of_refusal = true;
        json_notes_forget(&recording->notes);
    }
    if (recording->state == FILE_FULL) {
        intervals_advance(&recording->tail.intervals, timeline->now);
        if (timeline_is_running(timeline))
            excerpts_advance(&recording->tail.excerpts, timeline->now);
        return;
    }
    uint64_t backlog = flusher_backlog(), ratio = file->compressed ? USUAL_COMPRESSION : 1;
    uint64_t size = file->size + (backlog + recording->body.length) / ratio;
    if (size >= file_body_limit(file)) {
        begin_history(recording, timeline);
        return;
    }
    bool is_stalled = backlog + recording->body.length > MAX_BACKLOG;
    if (is_stalled && !expects_stall && !file->is_window && !recording->warned_of_stall) {
        recording->warned_of_stall = true;
        warn_user("writing %s has fallen behind, so events are dropped from its timeline, and "
                  "counted; totals stay exact. Set MXPROF_OUTPUT to a faster disk",
                  file->path);
    }
    recording->state = is_stalled || file->has_failed ? FILE_BLOCKED : FILE_OPEN;
    uint64_t rest_of_batch = BATCH_BYTES - recording->body.length % BATCH_BYTES;
    recording->body_limit =
        recording->body.length + earlier(rest_of_batch, file_body_limit(file) - size);
}

bool recording_is_due(const struct recording *recording, const struct timeline *timeline,
                      bool has_news) {
    uint64_t waited = elapsed(recording->submitted_at, timeline->now);
    bool is_running = timeline_is_running(timeline);
    if (recording->body.length) return true;
    if (recording->state != FILE_FULL)
        return has_news || (is_running && waited >= IDLE_WRITE_PERIOD);
    return ((has_news || is_running) && waited >= FULL_WRITE_PERIOD) ||
           recording->submitted_at <= recording->tail.truncated_at;
}

void recording_submit(struct recording *recording, const struct timeline *timeline,
                      struct process_state state, uint64_t flush, bool closes_file) {
    struct buffer text = {0};
    struct write_request request = {recording->file, closes_file, flush,
                                    recording->events - recording->events_submitted,
                                    .time = timeline->now};
    if (recording->file) {
        state.recording = recording->file->recording;
        state.truncated_at = recording->tail.truncated_at;
        if (state.truncated_at && recording->knows_of_refusal)
            state.truncated_at =
                earlier(state.truncated_at, later(recording->file->body_until, recording->began));
        recording->tail.is_body_open = recording->state == FILE_OPEN;
        request.part = tail_write(&recording->tail, timeline, state, &text);
    }
    flusher_submit(&request, &recording->body, &text);
    buffer_free(&text);
    recording->events_submitted = recording->events;
    recording->submitted_at = timeline->now;
}

bool recording_is_full(const struct recording *recording) {
    return recording->state == FILE_FULL;
}

uint64_t recording_dropped(const struct recording *recording) {
    return recording->dropped + (recording->file ? recording->file->lost_events : 0);
}
