/* Updates the timeline from records, which come in order of time. */
#ifndef MXPROF_RECORDS_H
#define MXPROF_RECORDS_H

#include "model/timeline.h"

record_handler records_apply; /* its context is the timeline */

#endif
