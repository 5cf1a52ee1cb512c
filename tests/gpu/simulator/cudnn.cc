// cuDNN's descriptors and sizes, and the convolutions of MXNet 1.x. Its other kernels are stubs.
#include "cudnn.h"

#include <algorithm>

#include "settings.h"

// The release that the wheels were built with. MXNet warns about any other.
API size_t cudnnGetVersion() {
    return 8101;
}

API const char *cudnnGetErrorString() {
    return "simulated cuDNN error";
}

#define SHAPE_CALLS(kind)                                                                          \
    API int cudnnCreate##kind##Descriptor(Shape **shape) {                                         \
        *shape = new Shape;                                                                        \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int cudnnSet##kind##4dDescriptor(Shape * shape, int, int, int n, int c, int h, int w) {    \
        const int sizes[] = {n, c, h, w};                                                          \
        *shape = Shape::of(4, sizes);                                                              \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int cudnnDestroy##kind##Descriptor(Shape *shape) {                                         \
        delete shape;                                                                              \
        return SUCCESS;                                                                            \
    }

SHAPE_CALLS(Tensor)
SHAPE_CALLS(Filter)

API int cudnnSetTensorNdDescriptor(Shape *shape, int, int rank, const int *sizes) {
    *shape = Shape::of(rank, sizes);
    return SUCCESS;
}

API int cudnnSetFilterNdDescriptor(Shape *shape, int, int, int rank, const int *sizes) {
    *shape = Shape::of(rank, sizes);
    return SUCCESS;
}

// The arguments are the types of the parameters before the size.
#define SCRATCH_SIZE(call, ...)                                                                    \
    API int call(__VA_ARGS__, size_t *bytes) {                                                     \
        *bytes = 4096;                                                                             \
        return SUCCESS;                                                                            \
    }

SCRATCH_SIZE(cudnnDropoutGetStatesSize, Handle *)
SCRATCH_SIZE(cudnnDropoutGetReserveSpaceSize, Shape *)
SCRATCH_SIZE(cudnnGetRNNWorkspaceSize, Handle *, void *, int, Shape **)
SCRATCH_SIZE(cudnnGetRNNTrainingReserveSize, Handle *, void *, int, Shape **)
SCRATCH_SIZE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Handle *, int, int, Shape *,
             Shape *, Shape *, Shape *, void *)
SCRATCH_SIZE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Handle *, int, int, Shape *,
             Shape *, Shape *, Shape *, Shape *, Shape *, void *)

// Given states, it seeds them on the device.
API int cudnnSetDropoutDescriptor(void *, const Handle *handle, float, void *states) {
    return states ? launch_with(handle, small_kernel(__func__)) : SUCCESS;
}

// Convolutions

API int cudnnConvolutionForward(const Handle *handle, void *, Shape *, void *, Shape *filters,
                                void *, StackWords<5>, Shape *output) {
    return launch_with(handle, convolution("conv_forward", *filters, *output));
}

API int cudnnConvolutionBackwardData(const Handle *handle, void *, Shape *filters, void *,
                                     Shape *output) {
    return launch_with(handle, convolution("conv_backward_data", *filters, *output));
}

API int cudnnConvolutionBackwardFilter(const Handle *handle, void *, Shape *, void *, Shape *output,
                                       void *, StackWords<5>, Shape *filters) {
    return launch_with(handle, convolution("conv_backward_filter", *filters, *output));
}

Work autotuning(int64_t duration) {
    return {"autotune", std::max(duration, settings().kernel_ns)};
}

// cudnnConvolutionFwdAlgoPerf_t and its two siblings. Each direction has this one algorithm.
struct Algorithm {
    int number = 1, status = SUCCESS;
    float milliseconds = 1;
    size_t workspace_bytes = WORKSPACE_BYTES;
    int is_deterministic = 1, math_type = 0, reserved[3] = {};
};

static Status list_algorithms(int *count, Algorithm *algorithms) {
    *count = 1;
    algorithms[0] = {};
    return SUCCESS;
}

static Status find_algorithms(const Handle *handle, int *count, Algorithm *algorithms) {
    if (Status refusal = launch_with(handle, autotuning(settings().tune_ns))) return refusal;
    list_algorithms(count, algorithms);
    return wait_for_stream(handle->stream);
}

// The handle, the descriptors of three tensors and of the convolution, and a count or an algorithm.
#define PROBLEM const Handle *handle [[maybe_unused]], void *, void *, void *, void *, int

#define ALGORITHM_CALLS(direction)                                                                 \
    API int cudnnGetConvolution##direction##AlgorithmMaxCount(const Handle *, int *count) {        \
        *count = 1;                                                                                \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int cudnnGetConvolution##direction##Algorithm_v7(PROBLEM, int *count, Algorithm *found) {  \
        return list_algorithms(count, found);                                                      \
    }                                                                                              \
    API int cudnnFindConvolution##direction##Algorithm(PROBLEM, int *count, Algorithm *found) {    \
        return find_algorithms(handle, count, found);                                              \
    }                                                                                              \
    API int cudnnGetConvolution##direction##WorkspaceSize(PROBLEM, size_t *bytes) {                \
        *bytes = WORKSPACE_BYTES;                                                                  \
        return SUCCESS;                                                                            \
    }

ALGORITHM_CALLS(Forward)
ALGORITHM_CALLS(BackwardData)
ALGORITHM_CALLS(BackwardFilter)
