/* Puts in the hooks that are wanted. One that is missing loses its own detail alone. */
#include "tap/closure.h"
#include "tap/hooks.h"
#include "tap/mxnet_abi.h"
#include "tap/nodes.h"

struct mxp_layout mxnet_layout;

uint32_t mxp_tap(const struct mxp_layout *layout, uint32_t wanted, void (*on_refusal)(void)) {
    uint32_t hooked = 0;
    mxnet_layout = *layout;
    if (wanted & HOOK_ENGINE && engine_hook(on_refusal)) {
        hooked |= HOOK_ENGINE;
        scratch_hook();
        fallback_hook();
        times_gpus = wanted & HOOK_GPU_TIMES;
        if (times_gpus) cuda_hook();
        if (wanted & HOOK_NODES) hooked |= nodes_hook_imperative();
        if (wanted & HOOK_SEGMENTS) hooked |= nodes_hook_executors();
    }
    if (wanted & HOOK_MEMORY && storage_hook()) hooked |= HOOK_MEMORY;
    if (wanted & HOOK_API && c_api_hook()) hooked |= HOOK_API;
    if (wanted & HOOK_ONEDNN && onednn_hook()) hooked |= HOOK_ONEDNN;
    return hooked;
}
