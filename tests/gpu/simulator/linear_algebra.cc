// cuBLAS's products, and the sizes that cuSOLVER is asked for. Their other kernels are stubs.
#include "handles.h"

static Status launch_gemm(const Handle *handle, int m, int n, int k, int batches) {
    return launch_with(handle, arithmetic_kernel("gemm", 2.0 * m * n * k * batches));
}

#define GEMM(call)                                                                                 \
    API int call(const Handle *handle, int, int, int m, int n, int k) {                            \
        return launch_gemm(handle, m, n, k, 1);                                                    \
    }

#define BATCHED_GEMM(call, skipped)                                                                \
    API int call(const Handle *handle, int, int, int m, int n, int k, StackWords<skipped>,         \
                 int batches) {                                                                    \
        return launch_gemm(handle, m, n, k, batches);                                              \
    }

GEMM(cublasSgemm_v2)
GEMM(cublasDgemm_v2)
GEMM(cublasSgemmEx)
GEMM(cublasGemmEx)
BATCHED_GEMM(cublasHgemmStridedBatched, 11)
BATCHED_GEMM(cublasSgemmStridedBatched, 11)
BATCHED_GEMM(cublasDgemmStridedBatched, 11)
BATCHED_GEMM(cublasGemmStridedBatchedEx, 14)

API int cublasGetMathMode(const Handle *, int *mode) {
    *mode = 0;
    return SUCCESS;
}

// The arguments are the types of the parameters between the handle and the size.
#define SOLVER_WORKSPACE(routine, ...)                                                             \
    API int cusolverDnS##routine##_bufferSize(const Handle *, __VA_ARGS__, int *elements) {        \
        *elements = 256;                                                                           \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int cusolverDnD##routine##_bufferSize(const Handle *, __VA_ARGS__, int *elements)          \
        __attribute__((alias("cusolverDnS" #routine "_bufferSize")));

SOLVER_WORKSPACE(gesvd, int, int)
SOLVER_WORKSPACE(geqrf, int, int, void *, int)
SOLVER_WORKSPACE(getrf, int, int, void *, int)
SOLVER_WORKSPACE(potrf, int, int, void *, int)
SOLVER_WORKSPACE(orgqr, int, int, int, void *, int, void *)
SOLVER_WORKSPACE(syevd, int, int, int, void *, int, void *)
