/* Stands in for libmxnet's own calls of CUDA, to learn when an operator launches, what it copies,
 * when it tunes or compiles, and what the pools take. A build without CUDA has none of them. */
#include "base/clock.h"
#include "base/texts.h"
#include "device/timing.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/hooks.h"
#include "tap/launches.h"
#include "tap/library.h"
#include "tap/nodes.h"

enum { COPY_TO_DEVICE = 1, COPY_TO_HOST = 2 }; /* of cudaMemcpyKind */

static struct {
    int (*cudaStreamSynchronize)(void *stream);
    int (*cudaGraphLaunch)(void *graph, void *stream);
    int (*cudaMemcpyAsync)(void *to, const void *from, size_t size, int kind, void *stream);
    int (*cudaMemcpy2DAsync)(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                             size_t width, size_t height, int kind, void *stream);
    int (*cudaMemcpyPeerAsync)(void *to, int to_gpu, const void *from, int from_gpu, size_t size,
                               void *stream);
} original;

static int synchronize(void *stream) {
    timing_synchronize(stream);
    return original.cudaStreamSynchronize(stream);
}

static int launch_graph(void *graph, void *stream) {
    struct open_node node = nodes_open_cuda_graph();
    uint64_t since = clock_now();
    int result = original.cudaGraphLaunch(graph, stream);
    timing_launched(since, UNIT_KERNELS, 0);
    node.returned = true;
    nodes_close(&node);
    return result;
}

static void after_copy(uint64_t since, int kind, size_t size) {
    if (kind == COPY_TO_DEVICE || kind == COPY_TO_HOST)
        timing_launched(since, kind == COPY_TO_DEVICE ? UNIT_TO_DEVICE : UNIT_TO_HOST, size);
    else
        timing_launched(since, UNIT_KERNELS, 0);
}

static int copy(void *to, const void *from, size_t size, int kind, void *stream) {
    uint64_t since = clock_now();
    int result = original.cudaMemcpyAsync(to, from, size, kind, stream);
    after_copy(since, kind, size);
    return result;
}

static int copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                     size_t height, int kind, void *stream) {
    uint64_t since = clock_now();
    int result =
        original.cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, stream);
    after_copy(since, kind, width * height);
    return result;
}

static int copy_to_peer(void *to, int to_gpu, const void *from, int from_gpu, size_t size,
                        void *stream) {
    uint64_t since = clock_now();
    int result = original.cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, size, stream);
    timing_launched(since, UNIT_TO_PEER, size);
    return result;
}

struct preparation {
    struct timing_pause pause;
    bool is_tuning;
};

static void end_preparation(const struct preparation *preparation) {
    if (current_mode())
        rings_emit(&(struct record){.kind = REC_PREPARED,
                                    .id = preparation->pause.start,
                                    .name = text_fixed(preparation->is_tuning ? "autotuning"
                                                                              : "compiling"),
                                    .origin = call_origin(&this_call)},
                   NULL);
    timing_resume(preparation->pause, preparation->is_tuning);
}

/* None of these has more than eight arguments, and each is an integer or a pointer. */
#define PREPARING(name, tunes)                                                                     \
    static long (*original_##name)(long, long, long, long, long, long, long, long);                \
    static long name(long a, long b, long c, long d, long e, long f, long g, long h) {             \
        __attribute__((cleanup(end_preparation))) struct preparation preparation = {               \
            timing_pause(), tunes};                                                                \
        return original_##name(a, b, c, d, e, f, g, h);                                            \
    }
PREPARING(find_forward, true)
PREPARING(find_data_gradient, true)
PREPARING(find_filter_gradient, true)
PREPARING(find_plans, true)
PREPARING(compile, false)
PREPARING(load_module, false)
PREPARING(instantiate_graph, false)

#define PREPARATION(name, hook) {#name, (void *)hook, ADDRESS_OF(original_##hook)}

static const struct import_hook hooks[] = {
    IMPORT_HOOK(cudaStreamSynchronize, synchronize),
    IMPORT_HOOK(cudaGraphLaunch, launch_graph),
    IMPORT_HOOK(cudaMemcpyAsync, copy),
    IMPORT_HOOK(cudaMemcpy2DAsync, copy_rows),
    IMPORT_HOOK(cudaMemcpyPeerAsync, copy_to_peer),
    PREPARATION(cudnnFindConvolutionForwardAlgorithm, find_forward),
    PREPARATION(cudnnFindConvolutionBackwardDataAlgorithm, find_data_gradient),
    PREPARATION(cudnnFindConvolutionBackwardFilterAlgorithm, find_filter_gradient),
    PREPARATION(nvrtcCompileProgram, compile),
    PREPARATION(cuModuleLoadData, load_module),
    PREPARATION(cudaGraphInstantiate, instantiate_graph),
    {0},
};

void cuda_hook(void) {
    if (!library_symbol("cudaLaunchKernel")) return;
    launches_hook();
    library_hook_imports(hooks); /* some replace those */
    /* 2.0 tunes by itself. */
    library_redirect("_ZN5mxnet9cudnn_cxx12FindTopPlansEOSt6vectorISt10unique_ptrIPvNS0_19Descripto"
                     "rDestroyerEESaIS5_EEmP12cudnnContextRKS5_St8functionIFSt8optionalIfEfEE",
                     DIRECT_CALLS, (void *)find_plans, ADDRESS_OF(original_find_plans));
}
