/* A wait, from its start until it can be explained, and the history that it keeps meanwhile. */
#ifndef MXPROF_WAITS_H
#define MXPROF_WAITS_H

#include "model/timeline.h"

void wait_begin(struct timeline *timeline, struct track *track, const struct record *record);
void wait_end(struct timeline *timeline, struct track *track, uint64_t now);
/* Call it after each record while a wait is open. It bounds the memory that waits hold. */
void waits_limit_history(struct timeline *timeline);
/* Ends it unexplained. */
void wait_close(struct timeline *timeline, struct track *track);

/* Call it as each real operator finishes. */
void waits_note_finished(struct timeline *timeline, const struct op *op);
/* Whether the call that ends here is kept, to be written when its waits can be explained. */
bool waits_keep_call(struct track *track, struct open_span *open);
/* All that the GPUs had finished by `time` is in the graph now. */
void waits_explain_late(struct timeline *timeline, uint64_t time);

/* A CustomOp's Python is in the graph too, in slices between its waits, so that it can explain a
 * wait. NULL where the thread is in no CustomOp. */
struct op *slice_begin(struct timeline *timeline, struct track *track, uint64_t now);
void slice_end(struct timeline *timeline, struct track *track, uint64_t now);

#endif
