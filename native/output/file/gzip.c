#include "output/file/gzip.h"

#include <dlfcn.h>

#include "api.h"
#include "base/clock.h"
#include "base/heap.h"

/* zlib's z_stream, whose size it checks. */
struct stream {
    const void *next_in;
    unsigned avail_in;
    unsigned long total_in;
    void *next_out;
    unsigned avail_out;
    unsigned long total_out;
    void *message, *state;
    void *(*take)(void *, unsigned count, unsigned size);
    void (*give_back)(void *, void *);
    void *other_fields[4];
};

enum { FASTEST = 1, DEFLATED = 8, RAW_WINDOW = -15, MEMORY_LEVEL = 8, SYNC_FLUSH = 2 };
enum { MAX_STORED = 0xffff, STORED_HEADER = 5 };

static struct {
    int (*init)(struct stream *, int level, int method, int window, int memory, int strategy,
                const char *version, int size);
    int (*deflate)(struct stream *, int flush);
    int (*end)(struct stream *);
    unsigned long (*crc32)(unsigned long crc, const void *bytes, unsigned length);
} zlib;

bool mxp_can_compress(void) {
    void *library = zlib.crc32 ? NULL : dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library) {
        *(void **)&zlib.init = dlsym(library, "deflateInit2_");
        *(void **)&zlib.deflate = dlsym(library, "deflate");
        *(void **)&zlib.end = dlsym(library, "deflateEnd");
        *(void **)&zlib.crc32 = dlsym(library, "crc32");
    }
    return zlib.init && zlib.deflate && zlib.end && zlib.crc32;
}

static void add_to_sum(struct gzip_sum *sum, const struct buffer *text) {
    if (text->length)
        sum->crc = (uint32_t)zlib.crc32(sum->crc, text->bytes, (unsigned)text->length);
    sum->length += text->length;
}

static void *take(void *unused, unsigned count, unsigned size) {
    (void)unused;
    return heap_take((size_t)count * size);
}

static void give_back(void *unused, void *bytes) {
    (void)unused;
    heap_free(bytes);
}

void gzip_add_compressed(struct buffer *out, struct gzip_sum *sum, const struct buffer *text) {
    size_t room = text->length + text->length / 8 + 1024;
    struct stream stream = {.take = take, .give_back = give_back};
    if (!text->length || !buffer_reserve(out, room)) return;
    if (zlib.init(&stream, FASTEST, DEFLATED, RAW_WINDOW, MEMORY_LEVEL, 0, "1.2", sizeof stream)) {
        out->failed = true;
        return;
    }
    stream.next_in = text->bytes;
    stream.avail_in = (unsigned)text->length;
    stream.next_out = out->bytes + out->length;
    stream.avail_out = (unsigned)room;
    if (zlib.deflate(&stream, SYNC_FLUSH) || !stream.avail_out) out->failed = true;
    out->length += stream.total_out;
    zlib.end(&stream);
    add_to_sum(sum, text);
}

static void add_stored_blocks(struct buffer *out, const struct buffer *text, bool ends_member) {
    for (size_t done = 0; done < text->length; done += MAX_STORED) {
        uint16_t length = (uint16_t)earlier(text->length - done, MAX_STORED);
        uint8_t is_last = ends_member && done + length == text->length;
        buffer_add(out, &is_last, 1);
        buffer_add(out, (uint16_t[]){length, (uint16_t)~length}, 4);
        buffer_add(out, text->bytes + done, length);
    }
}

void gzip_add_stored(struct buffer *out, struct gzip_sum *sum, const struct buffer *text) {
    add_stored_blocks(out, text, false);
    add_to_sum(sum, text);
}

void gzip_add_ending(struct buffer *out, struct gzip_sum sum, const struct buffer *text) {
    add_stored_blocks(out, text, true);
    add_to_sum(&sum, text);
    buffer_add(out, (uint32_t[]){sum.crc, (uint32_t)sum.length}, 8);
}

size_t gzip_ending_overhead(size_t length) {
    return (length / MAX_STORED + 1) * STORED_HEADER + 2 * sizeof(uint32_t);
}

void gzip_read_ending(struct buffer *text, const struct buffer *ending) {
    bool is_last = false;
    for (size_t at = 0; !is_last && at + STORED_HEADER <= ending->length;) {
        uint16_t length;
        is_last = ending->bytes[at];
        memcpy(&length, ending->bytes + at + 1, sizeof length);
        at += STORED_HEADER;
        if (at + length > ending->length) return;
        buffer_add(text, ending->bytes + at, length);
        at += length;
    }
}
