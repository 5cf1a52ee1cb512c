/* Pieces of one gzip member, which any process can extend. Each piece is whole bytes and refers
 * to no earlier one. zlib is loaded at run time, so building needs none of its headers. */
#ifndef MXPROF_GZIP_H
#define MXPROF_GZIP_H

#include "base/buffer.h"

/* The checksum and the length of the text so far. */
struct gzip_sum {
    uint32_t crc;
    uint64_t length;
};

void gzip_add_compressed(struct buffer *out, struct gzip_sum *sum, const struct buffer *text);
/* Adds `text` uncompressed. */
void gzip_add_stored(struct buffer *out, struct gzip_sum *sum, const struct buffer *text);
/* Adds `text` uncompressed, and ends the member. */
void gzip_add_ending(struct buffer *out, struct gzip_sum sum, const struct buffer *text);
/* The most that it adds to a text of that length. */
size_t gzip_ending_overhead(size_t length);
/* Recovers the text from what gzip_add_ending wrote. */
void gzip_read_ending(struct buffer *text, const struct buffer *ending);

#endif
