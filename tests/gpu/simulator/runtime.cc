// libcudart's kernels, streams, events and graphs.
#include <unordered_map>

#include "contexts.h"
#include "events.h"
#include "log.h"

API const char *cudaGetErrorString(int status) {
    const char *text = status_text(status);
    return text ? text : "unrecognized error code";
}

API const char *cudaGetErrorName(int status) {
    return cudaGetErrorString(status);
}

// Kernels. nvcc's code registers them as the library loads, which does not initialise CUDA.

struct Dim3 {
    unsigned x, y, z;
};

struct LaunchConfiguration {
    Dim3 grid, block;
    size_t shared_bytes;
    StreamHandle stream;
};

static auto &kernel_names = *new std::unordered_map<const void *, const char *>;
static thread_local LaunchConfiguration next_launch;

API void *__cudaRegisterFatBinary(void *binary) {
    return binary;
}

API void __cudaRegisterFunction(void *, const void *function, char *, const char *name) {
    Lock lock;
    kernel_names[function] = name;
}

API int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                    StreamHandle stream) {
    next_launch = {grid, block, shared_bytes, stream};
    return SUCCESS;
}

API int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared_bytes,
                                   StreamHandle *stream) {
    *grid = next_launch.grid;
    *block = next_launch.block;
    *shared_bytes = next_launch.shared_bytes;
    *stream = next_launch.stream;
    return SUCCESS;
}

static const char *kernel_name(const void *function) {
    Lock lock;
    const char *name = kernel_names[function];
    return name ? name : "unregistered";
}

API int cudaLaunchKernel(const void *function, Dim3, Dim3, void **, size_t, StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    launch(stream, small_kernel(kernel_name(function)));
    return SUCCESS;
}

// Streams

API int cudaStreamCreateWithFlags(StreamHandle *stream, unsigned flags) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *stream = create_stream(flags);
    return SUCCESS;
}

API int cudaStreamCreate(StreamHandle *stream) {
    return cudaStreamCreateWithFlags(stream, 0);
}

API int cudaStreamDestroy(StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    destroy_stream(stream);
    return SUCCESS;
}

API int cudaStreamWaitEvent(StreamHandle stream, EventHandle event) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    hold_stream(stream, event_time(event));
    return SUCCESS;
}

API int cudaStreamSynchronize(StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    log_sync(__func__);
    return wait_for_stream(stream);
}

API int cudaDeviceSynchronize() {
    RUNTIME_CALL(NEEDS_CONTEXT);
    log_sync(__func__);
    wait_for_device(current_device());
    return SUCCESS;
}

// Events

API int cudaEventCreateWithFlags(EventHandle *event, unsigned flags) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *event = create_event(flags);
    return SUCCESS;
}

API int cudaEventCreate(EventHandle *event) {
    return cudaEventCreateWithFlags(event, 0);
}

API int cudaEventDestroy(EventHandle event) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    destroy_event(event);
    return SUCCESS;
}

API int cudaEventRecord(EventHandle event, StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    record_event(event, stream);
    return SUCCESS;
}

API int cudaEventSynchronize(EventHandle event) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    log_sync(__func__);
    wait_for_event(event);
    return SUCCESS;
}

API int cudaEventElapsedTime(float *milliseconds, EventHandle start, EventHandle end) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return elapsed_time(milliseconds, start, end);
}

// Graphs

API int cudaStreamBeginCapture(StreamHandle stream, CaptureMode mode) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return begin_capture(stream, mode);
}

API int cudaStreamEndCapture(StreamHandle stream, Graph **graph) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return end_capture(stream, graph);
}

// MXNet asks only to print them.
API int cudaGraphGetNodes(const Graph *, void *, size_t *count) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *count = 0;
    return SUCCESS;
}

API int cudaGraphInstantiate(Graph **executable, const Graph *graph) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *executable = new Graph(*graph);
    return SUCCESS;
}

API int cudaGraphExecUpdate(Graph *executable, const Graph *graph, void *, int *result) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *executable = *graph;
    return *result = SUCCESS;
}

API int cudaGraphLaunch(const Graph *executable, StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    launch_graph(stream, *executable);
    return SUCCESS;
}

API int cudaGraphDestroy(Graph *graph) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    delete graph;
    return SUCCESS;
}

API int cudaGraphExecDestroy(Graph *executable) {
    return cudaGraphDestroy(executable);
}
