/* The sums behind the summary at exit. A process and all its children add to one table in shared
 * memory, without a lock, so none waits for another and any may be killed at any moment. */
#ifndef MXPROF_RUN_TOTALS_H
#define MXPROF_RUN_TOTALS_H

#include "model/span.h"

/* Call it before the process records anything, in a forked child too. */
void run_totals_begin_process(void);
void run_totals_add_span(const struct span *span);

/* The counts are those of the whole process so far. */
struct process_report {
    uint64_t dropped, skipped, lost_names;
    bool has_ended;
};
/* Does nothing in the process that made the table, which has its own counts at hand. */
void run_totals_report(struct process_report report);

#endif
