/* Appends to a trace that other processes append to as well. */
#ifndef MXPROF_TRACE_FILE_H
#define MXPROF_TRACE_FILE_H

#include "output/file/sections.h"

struct write_request {
    struct trace_file *file; /* NULL where only the flush's number matters */
    bool is_last;            /* closes the file */
    uint64_t flush, events, time;
    struct tail_part part;
};

/* Adds `body` to the body, which it may change, and replaces this recording's part of the tail.
 * Returns 0, or an errno value after leaving the file as it was. EILSEQ: it is no longer a trace.
 */
int trace_file_write(const struct write_request *request, struct buffer *body,
                     const struct buffer *tail);
void trace_file_close(struct trace_file *file);

#endif
