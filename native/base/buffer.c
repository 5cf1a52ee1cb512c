#include "base/buffer.h"

#include "base/heap.h"

bool buffer_grow(struct buffer *buffer, size_t extra) {
    size_t capacity = buffer->capacity ? buffer->capacity : 256;
    while (capacity - buffer->length <= extra) capacity *= 2;
    char *bytes = buffer->failed ? NULL : heap_resize(buffer->bytes, capacity);
    if (!bytes) {
        buffer->failed = true;
        return false;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

void buffer_free(struct buffer *buffer) {
    heap_free(buffer->bytes);
    *buffer = (struct buffer){0};
}
