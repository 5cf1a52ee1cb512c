/* The names of layers. As their room runs out, new ones get ever more general, and so share rows.
 * api.h has the rest. */
#ifndef MXPROF_LAYER_NAMES_H
#define MXPROF_LAYER_NAMES_H

#include <stdbool.h>

/* Whether any layers have had to share a name. */
bool layers_are_shared(void);

#endif
