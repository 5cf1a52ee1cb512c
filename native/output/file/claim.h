/* Creates a trace file, or joins the one that the run already has. */
#ifndef MXPROF_CLAIM_H
#define MXPROF_CLAIM_H

#include "api.h"
#include "output/file/sharing.h"

/* The file at `path` or, while another run is using that, one beside it. NULL after a warning. */
struct trace_file *claim_file(const char *path, const struct mxp_run *run);
/* Takes over the open file `number`, in the flusher's table. Returns 0, or an errno value. */
int claim_window(int number, const struct mxp_run *run, struct trace_file **claimed);

#endif
