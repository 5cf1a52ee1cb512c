/* How the recordings of a file divide its tail, so that it stays within the size limit.
 *
 * Each makes its section fit its share. A share may be out of date, and a process that has ended
 * cannot shrink, so whoever writes also makes the whole fit. In the end a recording's totals go
 * into one section that any number can share. */
#ifndef MXPROF_SECTIONS_H
#define MXPROF_SECTIONS_H

#include "output/file/section.h"
#include "output/file/sharing.h"

enum {
    SHARED_HEAD_BYTES = 544,
    SMALLEST_SHARED_SECTION = SHARED_HEAD_BYTES + SMALLEST_TEXT_SUMS * 33 / 32
};

/* Of a recording's text for the tail, which has the excerpts first. */
struct tail_part {
    size_t excerpt_length;
    bool is_full, has_steps;
};

struct sections {
    struct trace_file *file;
    struct buffer all; /* of struct section */
    struct section shared;
    bool is_full, has_lost_spans;
};

/* The bytes that this recording's section should take. Safe on any thread. */
size_t sections_share(const struct trace_file *file, bool has_steps, bool is_full);

/* `text` must outlast them. `is_torn` says that its writer died. */
void sections_read(struct sections *sections, struct slice text, bool is_torn);
/* These two do nothing once the file is full. The first says whether there were any. */
bool sections_copy_ended(const struct sections *sections, struct buffer *body);
void sections_remove_ended(struct sections *sections);
/* Writes them with this recording's new one, in at most `room` bytes, and frees them. `shared` gets
 * what the recording has put into the shared section. Returns whether the file is full. */
bool sections_write(struct sections *sections, const struct buffer *own, struct tail_part part,
                    size_t room, struct text_sums *shared, struct buffer *out);

#endif
