/* The cells of a notebook, by the names of the files that IPython compiles them under. Python adds
 * to it with mxp_name_cell, and any thread may ask. */
#ifndef MXPROF_CELLS_H
#define MXPROF_CELLS_H

#include "api.h"

struct cell {
    uint32_t number;       /* 0 for code that is in no cell */
    uint32_t lines_before; /* that the user sees, and IPython did not compile */
};

struct cell cell_of(const char *filename, const char *function);

#endif
