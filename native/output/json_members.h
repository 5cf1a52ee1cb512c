/* The pieces of which events are built. */
#ifndef MXPROF_JSON_MEMBERS_H
#define MXPROF_JSON_MEMBERS_H

#include "base/hash.h"
#include "base/json.h"
#include "output/json_events.h"

/* Up to where its `args` begin. */
void open_metadata(const struct json_out *to, const char *name, uint32_t tid);

/* A rank may have started before the run whose file it shares. */
static inline uint64_t since_origin(const struct json_out *to, uint64_t time) {
    return (int64_t)(time - to->origin) > 0 ? time - to->origin : 0;
}

static inline void add_time(const struct json_out *to, uint64_t time) {
    json_microseconds(to->text, since_origin(to, time));
}

/* Members of objects and arrays are each followed by a comma. This takes back the last. */
static inline void close_list(struct buffer *out, const char *closing) {
    if (out->length && out->bytes[out->length - 1] == ',') out->length--;
    buffer_add_text(out, closing);
}

static inline void add_text_member(struct buffer *out, const char *key, uint32_t text) {
    if (!text) return;
    buffer_add_text(out, key);
    text_add_json(out, text);
    buffer_add_text(out, ",");
}

static inline void add_number_member(struct buffer *out, const char *key, uint64_t value) {
    buffer_add_text(out, key);
    json_unsigned(out, value);
    buffer_add_text(out, ",");
}

static inline void add_duration_member(struct buffer *out, const char *key, uint64_t ns) {
    buffer_add_text(out, key);
    json_microseconds(out, ns);
    buffer_add_text(out, ",");
}

static inline void add_member(struct buffer *out, const char *key, const char *json) {
    buffer_add_text(out, key);
    buffer_add_text(out, json);
    buffer_add_text(out, ",");
}

/* Ends an event of the history, which began at `start`, and its `args`. A torn write can join two
 * lines into valid JSON, which only the check then tells apart. */
static inline void close_with_check(struct buffer *out, size_t start) {
    close_list(out, "}");
    uint64_t hash = out->failed ? 0 : hash_bytes(0, out->bytes + start, out->length - start);
    add_number_member(out, ",\"check\":", (uint16_t)hash);
    close_list(out, "},\n");
}

static inline void add_stack_member(const struct json_out *to, const char *key, uint32_t stack) {
    if (stack) add_number_member(to->text, key, to->first_frame_id + stack);
}

static inline void add_string_member(struct buffer *out, const char *key, const char *text) {
    buffer_add_text(out, key);
    json_string(out, text, strlen(text));
    buffer_add_text(out, ",");
}

#endif
