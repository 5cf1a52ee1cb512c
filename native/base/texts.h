/* Interned texts, so that a record holds small ids. Lock-free, bounded, and never freed. */
#ifndef MXPROF_TEXTS_H
#define MXPROF_TEXTS_H

#include <stdatomic.h>

#include "api.h"
#include "base/buffer.h"
#include "base/room.h"

enum { TEXT_ID_BITS = 17, MAX_TEXTS = 1 << TEXT_ID_BITS };

/* See mxp_describe_text(). */
struct text_note {
    uint32_t text, parent, event, key;
    char others_json[];
};

struct text {
    uint64_t hash;
    uint32_t length, json_length;
    _Atomic(const struct text_note *) note;
    char bytes[]; /* then, if any needs escaping, the whole as JSON */
};

const struct text *text_get(uint32_t id);

/* With its quotes. */
static inline void text_add_json(struct buffer *out, uint32_t id) {
    const struct text *text = text_get(id);
    if (!buffer_reserve(out, text->json_length)) return;
    char *json = out->bytes + out->length;
    out->length += text->json_length;
    if (text->json_length == text->length + 2) {
        json[0] = json[text->length + 1] = '"';
        memcpy(json + 1, text->bytes, text->length);
    } else {
        memcpy(json, text->bytes + text->length + 1, text->json_length);
    }
}

/* The `args` of the note's event. */
void text_add_note_json(struct buffer *out, const struct text_note *note);

static inline uint32_t text_intern(enum text_kind kind, const char *text) {
    return mxp_intern(kind, text, strlen(text));
}

static inline uint32_t text_fixed(const char *text) {
    return text_intern(TEXT_FIXED, text);
}

/* As mxp_intern(), but NO_TEXT where there is no room, and no name counts as lost. */
uint32_t text_try_intern(enum text_kind kind, const char *text, size_t length);

/* Copies the text with a `*` for each run of digits, and returns the copy's length. The two
 * may be the same. */
size_t text_without_numbers(char *copy, const char *text, size_t length);

/* For error messages, which rarely repeat and so get a small share of the table. */
uint32_t text_intern_message(const char *message, size_t length);

#endif
