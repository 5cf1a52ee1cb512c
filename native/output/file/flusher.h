/* The thread that does all the I/O, so that a stalled disk stalls nothing else. Its descriptors are
 * out of the program's reach. */
#ifndef MXPROF_FLUSHER_H
#define MXPROF_FLUSHER_H

#include "api.h"
#include "output/file/trace_file.h"

/* Starts afresh, in a forked child too. */
bool flusher_start(void);

/* Takes the text out of `body` and `tail`, and never waits for the disk. */
void flusher_submit(const struct write_request *request, struct buffer *body, struct buffer *tail);

/* Asks for the file at `path`, or for none if it is empty. `run` must stay as it is. Returns a
 * number for flusher_has_claimed. The caller's signals must be blocked. */
uint64_t flusher_claim(const char *path, const struct mxp_run *run);
bool flusher_has_claimed(uint64_t number);
/* Whether a claim has ended since the last call: another file, or NULL for none. */
bool flusher_take_claimed(struct trace_file **file);

/* Has the flusher's thread run `task`, after what was submitted before. The caller's signals must
 * be blocked. */
void flusher_call(void (*task)(bool has_private_table));

/* Bytes submitted and not yet written. */
uint64_t flusher_backlog(void);
/* The highest flush that has been dealt with. Safe in signal handlers. */
uint64_t flusher_served(void);

#endif
