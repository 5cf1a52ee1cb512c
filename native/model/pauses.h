/* With a window, records come for a timeline that is paused. */
#ifndef MXPROF_PAUSES_H
#define MXPROF_PAUSES_H

#include "model/records.h"

/* As records_apply, without what would not have been captured for this timeline alone. */
record_handler pauses_apply_if_wanted;

#endif
