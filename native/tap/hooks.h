/* The hooks in libmxnet. Each returns whether it went in. */
#ifndef MXPROF_HOOKS_H
#define MXPROF_HOOKS_H

#include <stdbool.h>

/* Arranges for the engine's hooks to go in when MXNet first uses it. */
bool engine_hook(void (*on_refusal)(void));
bool storage_hook(void);
bool scratch_hook(void);
void fallback_hook(void);
bool c_api_hook(void);
bool onednn_hook(void);
void cuda_hook(void);
void gpu_pools_hook(void);

#endif
