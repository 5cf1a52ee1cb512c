/* Interned texts, so that a record holds small ids. Lock-free, bounded, and never freed. */
#ifndef MXPROF_TEXTS_H
#define MXPROF_TEXTS_H

#include <stdatomic.h>

#include "api.h"
#include "base/buffer.h"

enum { TEXT_ID_BITS = 17, MAX_TEXTS = 1 << TEXT_ID_BITS };

struct text {
    uint64_t hash;
    uint32_t length, json_length;
    const char *json; /* escaped once, with its quotes */
    _Atomic(const char *) note;
    char bytes[];
};

const struct text *text_get(uint32_t id);

static inline uint32_t text_intern(const char *text) {
    return mxp_intern(text, strlen(text));
}

/* For error messages, which rarely repeat and so get a small share of the table. */
uint32_t text_intern_message(const char *message, size_t length);

static inline void json_text(struct buffer *out, uint32_t id) {
    const struct text *text = text_get(id);
    buffer_add(out, text->json, text->json_length);
}

#endif
