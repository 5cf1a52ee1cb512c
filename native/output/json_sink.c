#include "output/json_sink.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/heap.h"

enum { FLOW_ID_BITS = 32, MAX_SUMS = 50000, MAX_NAMED_TIDS = 16384 };

/* Whether to write one more event. Either way it is counted. */
static bool admits(struct json_sink *json) {
    json->events += json->state == SINK_OPEN;
    json->dropped += json->state == SINK_BLOCKED;
    return json->state == SINK_OPEN;
}

static void name_track(struct json_sink *json, uint32_t tid, const char *name) {
    if (map_get(&json->named_tids, tid)) return;
    if (json->named_tids.count >= MAX_NAMED_TIDS) map_clear(&json->named_tids, NULL);
    map_put(&json->named_tids, tid, json);
    json_thread_name(&json->out, tid, name);
}

static void describe_text(struct json_sink *json, uint32_t id) {
    for (const struct text_note *note; (note = text_get(id)->note); id = note->parent) {
        uint8_t *bits = &json->described[id / 8], bit = (uint8_t)(1u << id % 8);
        if (*bits & bit) return;
        *bits |= bit;
        json_note(&json->out, note);
    }
}

static void add_to_sums(struct map *sums, const struct span *span) {
    struct span like = {.category = span->category,
                        .name = span->name,
                        .detail = is_users_category(span->category) ? span->detail : 0,
                        .flags = span->flags &
                                 (FLAG_BACKWARD | FLAG_ASYNC | FLAG_INFERENCE | FLAG_REPLACES)};
    if (sums->count < MAX_SUMS || span->category == CAT_STEP) like.origin = span->origin;
    uint64_t key = hash_pair((uint64_t)like.category << 48 | (uint64_t)like.flags << 32 | like.name,
                             (uint64_t)like.origin.src << 32 | like.origin.layer);
    key = hash_pair(key, (uint64_t)like.origin.custom << 32 | like.detail) | 1;
    struct span_sum *sum = map_obtain(sums, key, sizeof *sum);
    if (sum) *sum = (struct span_sum){like, sum->count + 1, sum->ns + (span->end - span->start)};
}

static void add_span(struct sink *sink, const struct span *span, const char *track) {
    struct json_sink *json = (struct json_sink *)sink;
    if (!admits(json)) {
        if (json->state != SINK_NO_FILE) add_to_sums(&json->sums, span);
        return;
    }
    name_track(json, span->tid, track);
    describe_text(json, span->origin.src);
    describe_text(json, span->origin.layer);
    json_span(&json->out, span);
    /* An earlier call is in another file. */
    if (span->flow_start && span->flow_start >= json->began)
        json_flow(&json->out, span, ((uint64_t)json->recording << FLOW_ID_BITS) + ++json->flows);
}

static void add_counter(struct sink *sink, const struct counter *counter, uint64_t time,
                        int64_t value) {
    struct json_sink *json = (struct json_sink *)sink;
    if (admits(json)) json_counter(&json->out, counter, time, value);
}

static void add_marker(struct sink *sink, const struct record *record, uint32_t tid) {
    struct json_sink *json = (struct json_sink *)sink;
    if (admits(json)) json_marker(&json->out, record, tid);
}

static uint64_t start_in_file(const struct json_sink *json, uint64_t time) {
    return json->follows_another ? later(time, json->began) : time;
}

static void add_pause(struct sink *sink, uint64_t from, uint64_t until) {
    struct json_sink *json = (struct json_sink *)sink;
    if (admits(json)) json_pause(&json->out, earlier(start_in_file(json, from), until), until);
}

void json_sink_begin(struct json_sink *json, const struct trace_file *file, uint64_t now) {
    bool follows_another = json->follows_another || json->state != SINK_NO_FILE;
    buffer_free(&json->body);
    map_clear(&json->sums, heap_free);
    map_clear(&json->named_tids, NULL);
    memset(json, 0, sizeof *json);
    json->sink = (struct sink){add_span, add_counter, add_marker, add_pause};
    json->follows_another = follows_another;
    json->out = (struct json_out){&json->body, (uint32_t)getpid(), file ? file->origin : 0};
    json->state = file ? SINK_OPEN : SINK_NO_FILE;
    json->recording = file ? file->recording : 0;
    json->began = now;
}

static void write_open_span(void *out, const struct span *span) {
    json_span(out, span);
}

void json_sink_write_tail(const struct json_sink *json, const struct timeline *timeline,
                          const struct process_state *state, struct buffer *tail) {
    struct json_out out = {tail, json->out.pid, json->out.origin};
    json_process(&out, state, &timeline->memory);
    if (timeline->paused_at) json_pause(&out, start_in_file(json, timeline->paused_at), 0);
    const struct span_sum *sum;
    for (size_t position = 0; (sum = map_next(&json->sums, &position));) json_sum(&out, sum);
    /* After a move, the open spans will end in the next file. */
    if (state->ending != END_LEFT) timeline_visit_open(timeline, state->now, write_open_span, &out);
}
