#include "output/json_writer.h"

#include "model/lanes.h"

enum { MAX_REMEMBERED = 16384, FRAME_BYTES = 170 };

static bool has_bit(const uint8_t *bits, uint32_t number) {
    return bits[number / 8] & 1u << number % 8;
}

static void set_bit(uint8_t *bits, uint32_t number) {
    bits[number / 8] |= (uint8_t)(1u << number % 8);
}

/* What the file has before this writer's events. */
static const struct json_notes *before(const struct json_writer *writer) {
    return writer->notes->body ? writer->notes->body : writer->notes;
}

static struct json_out to_notes(const struct json_writer *writer) {
    struct json_out out = writer->out;
    out.text = writer->notes->text;
    return out;
}

/* False where it is known already. A full set forgets, so an event may be written again. */
static bool remember(struct map *set, const struct map *earlier_set, uint64_t key) {
    if (map_get(set, key) || map_get(earlier_set, key)) return false;
    if (set->count >= MAX_REMEMBERED) map_clear(set, NULL);
    map_put(set, key, set);
    return true;
}

static bool take_room(struct json_writer *writer, size_t bytes) {
    if (bytes > writer->notes->room) return false;
    writer->notes->room -= bytes;
    return true;
}

static void name_track(struct json_writer *writer, uint32_t tid, const char *name) {
    if (!name || !remember(&writer->notes->tids, &before(writer)->tids, tid)) return;
    struct json_out out = to_notes(writer);
    json_thread_name(&out, tid, name);
}

static void describe_text(struct json_writer *writer, uint32_t id) {
    for (const struct text_note *note; (note = text_get(id)->note); id = note->parent) {
        if (has_bit(writer->notes->texts, id) || has_bit(before(writer)->texts, id)) return;
        if (writer->notes->body &&
            !take_room(writer, FRAME_BYTES + text_get(id)->json_length + strlen(note->others_json)))
            return;
        struct json_out out = to_notes(writer);
        set_bit(writer->notes->texts, id);
        json_note(&out, note);
    }
}

static void describe_signature(struct json_writer *writer, const struct signature *signature) {
    if (!signature ||
        !remember(&writer->notes->signatures, &before(writer)->signatures, signature->id))
        return;
    struct json_out out = to_notes(writer);
    json_signature(&out, signature);
}

static bool has_frame(const struct json_writer *writer, uint32_t id) {
    return !id || has_bit(writer->notes->frames, id) || has_bit(before(writer)->frames, id);
}

static bool describe_stack(struct json_writer *writer, uint32_t stack, bool needs_room) {
    uint32_t ids[MAX_STACK_IDS];
    size_t count = 0, bytes = 0;
    for (; !has_frame(writer, stack); stack = tree_frame(stack)->parent) {
        const struct function *function = tree_function(tree_frame(stack)->at.function);
        bytes +=
            FRAME_BYTES + strlen(function->name) + (function->path ? strlen(function->path) : 0);
        ids[count++] = stack;
    }
    if (needs_room && !take_room(writer, bytes)) return false;
    struct json_out out = to_notes(writer);
    while (count--) {
        set_bit(writer->notes->frames, ids[count]);
        json_frame(&out, ids[count]);
    }
    return true;
}

bool json_describe_stack(void *writer, uint32_t stack) {
    return has_frame(writer, stack) ||
           describe_stack(writer, stack, ((struct json_writer *)writer)->notes->body);
}

static void show_stack(struct json_writer *writer, uint32_t stack, uint64_t time) {
    if (has_bit(writer->notes->stacks, stack) || has_bit(before(writer)->stacks, stack) ||
        !writer->notes->stack_text_room)
        return;
    struct json_out out = to_notes(writer);
    size_t length = out.text->length;
    set_bit(writer->notes->stacks, stack);
    name_track(writer, STACKS_LANE_TID, lane_name(STACKS_LANE_TID));
    json_stack(&out, stack, time);
    writer->notes->stack_text_room -=
        earlier(out.text->length - length, writer->notes->stack_text_room);
}

static void write_span(struct json_writer *writer, const struct event *event) {
    const struct span *span = event->span;
    name_track(writer, span->tid, event->track);
    describe_text(writer, span->origin.src);
    describe_text(writer, span->origin.layer);
    describe_signature(writer, span->signature);
    if (json_describe_stack(writer, span->origin.stack)) {
        if (span->origin.stack) show_stack(writer, span->origin.stack, span->start);
        json_span(&writer->out, event);
    } else {
        struct span without_stack = *span;
        struct event shown = *event;
        without_stack.origin.stack = 0;
        shown.span = &without_stack;
        json_span(&writer->out, &shown);
    }
    if (event->flow) json_flow(&writer->out, span, event->flow);
}

void json_write(struct json_writer *writer, const struct event *event) {
    const struct json_out *out = &writer->out;
    if (event->kind == EVENT_SPAN) write_span(writer, event);
    if (event->kind == EVENT_COUNTER) json_counter(out, &event->counter, event->end, event->value);
    if (event->kind == EVENT_MARKER) json_marker(out, event->marker, event->count);
    if (event->kind == EVENT_PAUSE) json_pause(out, event->start, event->end);
    if (event->kind != EVENT_SAMPLE) return;
    struct stack_sample sample = event->sample;
    if (!describe_stack(writer, sample.stack, true)) sample.stack = 0;
    json_sample(out, &sample);
}

void json_write_sum(struct json_writer *writer, struct sum sum) {
    if (!json_describe_stack(writer, sum.key.stack)) sum.key.stack = 0;
    describe_text(writer, sum.key.src);
    describe_text(writer, sum.key.layer);
    describe_signature(writer, sum.key.signature);
    json_sum(&writer->out, &sum);
}

void json_write_held(struct json_writer *writer, const struct held_step *step) {
    for (size_t i = 0; i < step->line_count; i++) describe_text(writer, step->lines[i].src);
    json_held(&writer->out, step);
}

void json_notes_forget(struct json_notes *notes) {
    map_clear(&notes->tids, NULL);
    map_clear(&notes->signatures, NULL);
    memset(notes->frames, 0, sizeof *notes - offsetof(struct json_notes, frames));
}
