/* The smaller hooks. Each returns whether it went in. */
#ifndef MXPROF_HOOKS_H
#define MXPROF_HOOKS_H

#include <stdbool.h>

bool storage_hook(void);
bool scratch_hook(void);
bool c_api_hook(void);
bool onednn_hook(void);

#endif
