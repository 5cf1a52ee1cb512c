#include "handles.h"

Status launch_with(const Handle *handle, const Work &work) {
    if (Status refusal = enter_runtime(work.name, NEEDS_CONTEXT)) return refusal;
    launch(handle ? handle->stream : 0, work);
    return SUCCESS;
}

#define HANDLE_CALLS(create, set_stream, destroy)                                                  \
    API int create(Handle **handle) {                                                              \
        *handle = new Handle;                                                                      \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int set_stream(Handle *handle, StreamHandle stream) {                                      \
        handle->stream = stream;                                                                   \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int destroy(Handle *handle) {                                                              \
        delete handle;                                                                             \
        return SUCCESS;                                                                            \
    }

HANDLE_CALLS(cublasCreate_v2, cublasSetStream_v2, cublasDestroy_v2)
HANDLE_CALLS(cudnnCreate, cudnnSetStream, cudnnDestroy)
HANDLE_CALLS(cusolverDnCreate, cusolverDnSetStream, cusolverDnDestroy)
HANDLE_CALLS(curandCreateGenerator, curandSetStream, curandDestroyGenerator)

API int cudnnGetStream(const Handle *handle, StreamHandle *stream) {
    *stream = handle->stream;
    return SUCCESS;
}
