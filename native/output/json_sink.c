#include "output/json_sink.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/heap.h"
#include "model/lanes.h"

enum { FLOW_ID_BITS = 32, MAX_SUMS = 50000, MAX_REMEMBERED = 16384 };
enum {
    FRAME_IDS_OF_RECORDING = 100000,
    MAX_STACK_TEXT_BYTES = 8 << 20,
    MAX_TAIL_ROOM = 4 << 20,
    SUM_BYTES = 256
};
_Static_assert(+MAX_FRAMES < FRAME_IDS_OF_RECORDING, "no two recordings share a frame's id");

static bool has_bit(const uint8_t *bits, uint32_t number) {
    return bits[number / 8] & 1u << number % 8;
}

/* False where it was set already. */
static bool set_bit(uint8_t *bits, uint32_t number) {
    bool is_new = !has_bit(bits, number);
    bits[number / 8] |= (uint8_t)(1u << number % 8);
    return is_new;
}

/* Whether to write one more event. Either way it is counted. */
static bool admits(struct json_sink *json) {
    json->events += json->state == SINK_OPEN;
    json->dropped += json->state == SINK_BLOCKED;
    return json->state == SINK_OPEN;
}

/* False where it is in the set already. A full set forgets, so an event may be written again. */
static bool remember(struct map *set, uint64_t key) {
    if (map_get(set, key)) return false;
    if (set->count >= MAX_REMEMBERED) map_clear(set, NULL);
    map_put(set, key, set);
    return true;
}

static void name_track(struct json_sink *json, uint32_t tid, const char *name) {
    if (remember(&json->named_tids, tid)) json_thread_name(&json->out, tid, name);
}

static void describe_text(struct json_sink *json, uint32_t id) {
    for (const struct text_note *note; (note = text_get(id)->note); id = note->parent) {
        if (!set_bit(json->described, id)) return;
        json_note(&json->out, note);
    }
}

static bool take_stack_room(struct json_sink *json, size_t bytes) {
    bool fits = bytes <= json->stack_room;
    json->stack_room = fits ? json->stack_room - bytes : 0;
    return fits;
}

/* Writes the frames that the file lacks. False where there is no room for them. */
static bool describe_stack(void *sink, uint32_t stack) {
    struct json_sink *json = sink;
    if (!stack || has_bit(json->written_frames, stack)) return true;
    bool is_late = json->state != SINK_OPEN;
    struct json_out out = json->out;
    if (is_late) out.text = &json->late_events;
    uint32_t ids[MAX_STACK_IDS];
    for (size_t depth = tree_list_frames(stack, ids); depth--;) {
        if (is_late && !json->stack_room) return false;
        size_t length = out.text->length;
        if (set_bit(json->written_frames, ids[depth])) json_frame(&out, ids[depth]);
        if (is_late) take_stack_room(json, out.text->length - length);
    }
    return true;
}

static void show_stack(struct json_sink *json, const struct span *span) {
    if (!span->origin.stack || !set_bit(json->written_stacks, span->origin.stack)) return;
    describe_stack(json, span->origin.stack);
    if (json->stack_text_bytes >= earlier(MAX_STACK_TEXT_BYTES, 4 * json->stack_room)) return;
    size_t length = json->body.length;
    name_track(json, STACKS_LANE_TID, lane_name(STACKS_LANE_TID));
    json_stack(&json->out, span->origin.stack, span->start);
    json->stack_text_bytes += json->body.length - length;
}

/* The stack under which to sum something. It is the first thing to go where room is short. */
static uint32_t stack_of_sum(struct json_sink *json, uint64_t key, uint32_t stack) {
    key = hash_pair(key, stack) | 1;
    bool has_room = stack && (map_get(&json->summed_stacks, key) ||
                              (take_stack_room(json, SUM_BYTES) && describe_stack(json, stack) &&
                               map_put(&json->summed_stacks, key, json)));
    return has_room ? stack : 0;
}

/* The same for a signature, which has room of its own. */
static uint64_t signature_of_sum(struct json_sink *json, uint64_t key,
                                 const struct signature *signature) {
    if (!signature) return 0;
    if (map_get(&json->sums, hash_pair(key, signature->id) | 1)) return signature->id;
    if (!json->signature_room || json->sums.count >= MAX_SUMS / 2) return 0;
    struct json_out out = json->out;
    out.text = &json->late_events;
    size_t length = out.text->length;
    if (remember(&json->written_signatures, signature->id)) json_signature(&out, signature);
    json->signature_room -= earlier(out.text->length - length + SUM_BYTES, json->signature_room);
    return signature->id;
}

static void add_to_sums(struct json_sink *json, const struct span *span) {
    struct map *sums = &json->sums;
    struct span like = {.category = span->category,
                        .name = span->name,
                        .detail = is_users_category(span->category) ? span->detail : 0,
                        .flags = span->flags &
                                 (FLAG_BACKWARD | FLAG_ASYNC | FLAG_INFERENCE | FLAG_REPLACES)};
    if (span->category == CAT_OPERATOR || span->category == CAT_CUSTOM)
        like.flags |= span->flags & (FLAG_LAUNCH_ONLY | FLAG_TRAFFIC);
    if (sums->count < MAX_SUMS || span->category == CAT_STEP) like.origin = span->origin;
    uint64_t key = hash_pair((uint64_t)like.category << 48 | (uint64_t)like.flags << 32 | like.name,
                             (uint64_t)like.origin.src << 32 | like.origin.layer);
    key = hash_pair(key, (uint64_t)like.origin.custom << 32 | like.detail);
    bool wants_stack =
        span->category != CAT_DISPATCH && span->category != CAT_LAYER && span->category != CAT_API;
    like.origin.stack = wants_stack ? stack_of_sum(json, key, like.origin.stack) : 0;
    key = hash_pair(key, like.origin.stack);
    uint64_t signature = signature_of_sum(json, key, span->signature);
    struct span_sum *sum = map_obtain(sums, hash_pair(key, signature) | 1, sizeof *sum);
    if (sum)
        *sum =
            (struct span_sum){like, signature, sum->count + 1, sum->ns + (span->end - span->start)};
}

static void add_span(struct sink *sink, const struct span *span, const char *track) {
    struct json_sink *json = (struct json_sink *)sink;
    if (!admits(json)) {
        if (json->state != SINK_NO_FILE) add_to_sums(json, span);
        return;
    }
    name_track(json, span->tid, track);
    describe_text(json, span->origin.src);
    describe_text(json, span->origin.layer);
    show_stack(json, span);
    if (span->signature && remember(&json->written_signatures, span->signature->id))
        json_signature(&json->out, span->signature);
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

static void write_sample(struct json_sink *json, const struct json_out *out,
                         struct stack_sample sample) {
    sample.start = earlier(start_in_file(json, sample.start), sample.end);
    size_t length = json->body.length;
    bool has_room = json->sampled_frame_room || json->state != SINK_OPEN;
    if (!has_bit(json->written_frames, sample.stack) &&
        !(has_room && describe_stack(json, sample.stack)))
        sample.stack = 0;
    json->sampled_frame_room -= earlier(json->body.length - length, json->sampled_frame_room);
    json_sample(out, &sample);
}

static void add_sample(struct sink *sink, const struct stack_sample *sample) {
    struct json_sink *json = (struct json_sink *)sink;
    if (admits(json)) {
        write_sample(json, &json->out, *sample);
    } else if (json->state != SINK_NO_FILE) {
        uint32_t stack = stack_of_sum(json, sample->state, sample->stack);
        struct stack_sample *sum =
            map_obtain(&json->sample_sums, hash_pair(sample->state, stack) | 1, sizeof *sum);
        uint64_t ns = elapsed(start_in_file(json, sample->start), sample->end);
        if (sum) *sum = (struct stack_sample){0, sum->end + ns, 0, stack, sample->state};
    }
}

static void add_pause(struct sink *sink, uint64_t from, uint64_t until) {
    struct json_sink *json = (struct json_sink *)sink;
    if (admits(json)) json_pause(&json->out, earlier(start_in_file(json, from), until), until);
}

static void add_child_death(struct sink *sink, const struct child_death *death) {
    struct json_sink *json = (struct json_sink *)sink;
    struct json_out out = json->out;
    if (json->state != SINK_OPEN) out.text = &json->late_events;
    if (admits(json) || take_stack_room(json, SUM_BYTES)) json_child_death(&out, death);
}

static void add_held(struct sink *sink, const struct held_step *step) {
    struct json_sink *json = (struct json_sink *)sink;
    if (!admits(json)) return;
    for (size_t i = 0; i < step->line_count; i++) describe_text(json, step->lines[i].src);
    json_held(&json->out, step);
}

static void add_out_of_memory(struct sink *sink, const struct out_of_memory *failure) {
    struct json_sink *json = (struct json_sink *)sink;
    struct json_out out = json->out;
    if (json->state != SINK_OPEN) out.text = &json->late_events;
    /* Past the size limit, the first is still worth its room. */
    if (!admits(json) && (json->state == SINK_NO_FILE || json->has_run_out)) return;
    json->has_run_out = json->state != SINK_OPEN;
    json_out_of_memory(&out, failure, describe_stack(json, failure->origin.stack));
}

size_t json_sink_tail_room(const struct trace_file *file) {
    return earlier(file->max_size / 8, MAX_TAIL_ROOM);
}

void json_sink_begin(struct json_sink *json, const struct trace_file *file, uint64_t now) {
    bool follows_another = json->follows_another || json->state != SINK_NO_FILE;
    buffer_free(&json->body);
    buffer_free(&json->late_events);
    map_clear(&json->sums, heap_free);
    map_clear(&json->sample_sums, heap_free);
    map_clear(&json->named_tids, NULL);
    map_clear(&json->written_signatures, NULL);
    map_clear(&json->summed_stacks, NULL);
    memset(json, 0, sizeof *json);
    json->sink = (struct sink){add_span,  add_counter,     add_marker, add_sample,
                               add_pause, add_child_death, add_held,   add_out_of_memory};
    json->follows_another = follows_another;
    json->state = file ? SINK_OPEN : SINK_NO_FILE;
    json->recording = file ? file->recording : 0;
    json->out = (struct json_out){&json->body, (uint32_t)getpid(), file ? file->origin : 0,
                                  (uint64_t)json->recording * FRAME_IDS_OF_RECORDING};
    json->stack_room = json->signature_room = file ? json_sink_tail_room(file) / 2 : 0;
    json->sampled_frame_room = file ? file->max_size / 8 : 0;
    json->began = now;
}

struct tail {
    struct json_sink *json;
    struct json_out out;
};

static void write_open_span(void *context, const struct span *span) {
    struct tail *tail = context;
    struct span shown = *span;
    if (tail->json->state == SINK_OPEN) show_stack(tail->json, span);
    if (!describe_stack(tail->json, span->origin.stack)) shown.origin.stack = 0;
    if (span->signature && !map_get(&tail->json->written_signatures, span->signature->id))
        json_signature(&tail->out, span->signature);
    json_span(&tail->out, &shown);
}

void json_sink_write_tail(struct json_sink *json, const struct timeline *timeline,
                          const struct process_state *state, struct buffer *text) {
    struct tail tail = {json, json->out};
    const struct json_out *out = &tail.out;
    tail.out.text = text;
    json_process(out, state, &timeline->memory, describe_stack, json);
    if (timeline->paused_at) json_pause(out, start_in_file(json, timeline->paused_at), 0);
    const struct span_sum *sum;
    for (size_t position = 0; (sum = map_next(&json->sums, &position));) json_sum(out, sum);
    const struct stack_sample *sample;
    for (size_t position = 0; (sample = map_next(&json->sample_sums, &position));)
        json_sample(out, sample);
    for (size_t position = 0; (sample = map_next(&timeline->samples, &position));) {
        struct stack_sample so_far = *sample;
        so_far.end = later(state->now, sample->start);
        write_sample(json, out, so_far);
    }
    /* After a move, the open spans will end in the next file. */
    if (state->ending != END_LEFT)
        timeline_visit_open(timeline, state->now, write_open_span, &tail);
    buffer_add(text, json->late_events.bytes, json->late_events.length);
}
