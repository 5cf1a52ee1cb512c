/* An operator's life, from its push to its completion. */
#ifndef MXPROF_OPERATORS_H
#define MXPROF_OPERATORS_H

#include "model/timeline.h"

void operator_pushed(struct timeline *timeline, struct track *track, const struct record *record,
                     const uint64_t *payload);
void operator_runs(struct timeline *timeline, struct track *track, const struct record *record);
void operator_starts(struct track *track, const struct record *record);
void operator_prepared(struct timeline *timeline, struct track *track, const struct record *record);
void operator_node_begins(struct timeline *timeline, struct track *track,
                          const struct record *record, const uint64_t *payload);
void operator_node_ends(struct timeline *timeline, struct track *track,
                        const struct record *record);
void operator_returns(struct timeline *timeline, struct track *track, const struct record *record);
void operator_done(struct timeline *timeline, struct track *track, const struct record *record);
void operator_leaves_device(struct timeline *timeline, const struct record *record,
                            const uint64_t *payload);
void operator_skipped(struct timeline *timeline, const struct record *record);
/* Its end will never be known. It is on no stack. */
void operator_lost(struct timeline *timeline, struct op *op);
/* After records were dropped, gives up on the operators from before, once they stand still. */
void operators_forget_lost(struct timeline *timeline);
/* The operators that are still queued when the process ends, and so will never run. */
uint64_t operators_abandoned(const struct timeline *timeline, enum ending ending);

#endif
