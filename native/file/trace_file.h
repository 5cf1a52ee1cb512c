/* Appends to a trace that other processes append to as well. capture/claim.py creates the file.
 *
 * A lock on byte 0 gives one writer its turn. Each stay holds a lock on byte 1 + its number for
 * as long as it lives. The cursor in the header says where the body ends. */
#ifndef MXPROF_TRACE_FILE_H
#define MXPROF_TRACE_FILE_H

#include <stdatomic.h>

#include "api.h"
#include "base/buffer.h"
#include "file/descriptor.h"

struct trace_file {
    char *path;
    struct descriptor descriptor;
    bool compressed;
    uint32_t cursor_offset, stay;
    uint64_t max_size;
    struct buffer scratch;
    /* Written by the flusher, read by the collector. */
    _Atomic uint64_t size, lost_events;
    atomic_bool has_failed;
};

struct trace_file *trace_file_open(const struct mxp_file *description);
void trace_file_close(struct trace_file *file);

/* Adds `body` to the body, which it may change, and replaces this stay's part of the tail.
 * Returns 0, or an errno value after leaving the file as it was. EILSEQ: it is no longer a trace.
 */
int trace_file_write(struct trace_file *file, struct buffer *body, const struct buffer *tail);

#endif
