/* Interned texts, so that a record holds small ids. Lock-free, bounded, and never freed. */
#ifndef MXPROF_TEXTS_H
#define MXPROF_TEXTS_H

#include <stdatomic.h>

#include "api.h"
#include "base/buffer.h"

enum { TEXT_ID_BITS = 18, MAX_TEXTS = 1 << TEXT_ID_BITS };

/* See mxp_describe_text(). */
struct text_note {
    uint32_t parent, event;
    char args_json[];
};

struct text {
    uint64_t hash;
    uint32_t length, json_length;
    const char *json; /* escaped once, with its quotes */
    _Atomic(const struct text_note *) note;
    char bytes[];
};

const struct text *text_get(uint32_t id);

static inline uint32_t text_intern(enum text_kind kind, const char *text) {
    return mxp_intern(kind, text, strlen(text));
}

static inline uint32_t text_fixed(const char *text) {
    return text_intern(TEXT_FIXED, text);
}

/* How often a name found no room, and became LOST_TEXT. */
uint64_t texts_lost(void);

/* For error messages, which rarely repeat and so get a small share of the table. */
uint32_t text_intern_message(const char *message, size_t length);

#endif
