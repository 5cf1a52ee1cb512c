// NCCL. Each device sends for as long as its bytes take, and does not wait for the others.
#include "streams.h"

static Status launch_collective(const char *name, size_t count, int data_type,
                                StreamHandle stream) {
    if (Status refusal = enter_runtime(name, NEEDS_CONTEXT)) return refusal;
    const int element_bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8}; // by ncclDataType_t
    launch(stream, transfer(name, COPY_TO_PEER, count * element_bytes[data_type]));
    return SUCCESS;
}

API int ncclCommInitAll(const void **communicators, int count) {
    for (int rank = 0; rank < count; rank++) communicators[rank] = "communicator";
    return SUCCESS;
}

API int ncclReduce(void *, void *, size_t count, int data_type, int, int, void *,
                   StreamHandle stream) {
    return launch_collective("nccl_reduce", count, data_type, stream);
}

API int ncclBcast(void *, size_t count, int data_type, int, void *, StreamHandle stream) {
    return launch_collective("nccl_broadcast", count, data_type, stream);
}
