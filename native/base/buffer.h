/* Growing text. All zeros is empty. Where memory runs out, `failed` is set and adding stops. */
#ifndef MXPROF_BUFFER_H
#define MXPROF_BUFFER_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct buffer {
    char *bytes;
    size_t length, capacity;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);

static inline bool buffer_reserve(struct buffer *buffer, size_t extra) {
    return buffer->capacity - buffer->length > extra || buffer_grow(buffer, extra);
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t length) {
    if (!length || !buffer_reserve(buffer, length)) return;
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
}

static inline void buffer_add_text(struct buffer *buffer, const char *text) {
    buffer_add(buffer, text, strlen(text));
}

static inline void buffer_add_spaces(struct buffer *buffer, size_t count) {
    if (!count || !buffer_reserve(buffer, count)) return;
    memset(buffer->bytes + buffer->length, ' ', count);
    buffer->length += count;
}

#endif
