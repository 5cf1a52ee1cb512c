/* What MXNet's pools take from each GPU, and the moment at which a GPU has no more. */
#include "record/calls.h"
#include "record/rings.h"
#include "tap/hooks.h"
#include "tap/library.h"

enum { CUDA_OUT_OF_MEMORY = 2 };

static struct {
    int (*cudaMalloc)(void **address, size_t size);
    int (*cudaFree)(void *address);
    const char *(*cudaGetErrorString)(int error);
    int (*cudaGetDevice)(int *gpu);
    int (*cudaMemGetInfo)(size_t *free, size_t *total);
} original;

static _Thread_local size_t refused_size;

static uint32_t current_gpu(void) {
    int gpu = 0;
    original.cudaGetDevice(&gpu);
    return device_pack(DEVICE_GPU, gpu);
}

static int take_block(void **address, size_t size) {
    int error = original.cudaMalloc(address, size);
    refused_size = error == CUDA_OUT_OF_MEMORY ? size : 0;
    if (!error && size)
        rings_emit(&(struct record){.kind = REC_POOL,
                                    .id = (uintptr_t)*address,
                                    .value = size,
                                    .device = current_gpu()},
                   NULL);
    return error;
}

static int give_block_back(void *address) {
    if (address)
        rings_emit(&(struct record){.kind = REC_POOL,
                                    .id = (uintptr_t)address,
                                    .device = device_pack(DEVICE_GPU, 0)},
                   NULL);
    return original.cudaFree(address);
}

/* A pool empties itself and tries again, and tuning does without. MXNet has given up only when it
 * asks for the error's text. */
static const char *describe_error(int error) {
    if (error == CUDA_OUT_OF_MEMORY && refused_size) {
        size_t free = 0, total = 0;
        original.cudaMemGetInfo(&free, &total);
        rings_emit(&(struct record){.kind = REC_OUT_OF_MEMORY,
                                    .words = 1,
                                    .id = total,
                                    .value = refused_size,
                                    .device = current_gpu(),
                                    .origin = call_origin(&this_call)},
                   &(uint64_t){free});
        refused_size = 0;
    }
    return original.cudaGetErrorString(error);
}

void gpu_pools_hook(void) {
    static const struct import_hook used[] = {
        IMPORT_HOOK(cudaGetDevice, NULL), IMPORT_HOOK(cudaMemGetInfo, NULL), {0}};
    static const struct import_hook hooks[] = {IMPORT_HOOK(cudaFree, give_block_back),
                                               IMPORT_HOOK(cudaMalloc, take_block),
                                               IMPORT_HOOK(cudaGetErrorString, describe_error),
                                               {0}};
    if (library_symbol("cudaMalloc")) library_hook_imports(used);
    if (original.cudaGetDevice && original.cudaMemGetInfo) library_hook_imports(hooks);
}
