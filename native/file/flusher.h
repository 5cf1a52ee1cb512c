/* The thread that does all the I/O, so that a stalled disk stalls nothing else. */
#ifndef MXPROF_FLUSHER_H
#define MXPROF_FLUSHER_H

#include "file/trace_file.h"

struct delivery {
    struct trace_file *file; /* NULL where only the ticket matters */
    bool is_last;            /* closes the file */
    uint64_t ticket, events;
};

/* Starts afresh, in a forked child too. */
bool flusher_start(void);

/* Takes the text out of `body` and `tail`, and never waits for the disk. */
void flusher_submit(const struct delivery *delivery, struct buffer *body, struct buffer *tail);

/* Bytes submitted and not yet written. */
uint64_t flusher_backlog(void);
/* The highest ticket that has been dealt with. Safe in signal handlers. */
uint64_t flusher_served(void);

#endif
