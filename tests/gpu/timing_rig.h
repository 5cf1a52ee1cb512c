/* What hardware_check.c and timing_scenarios.c share: a program's side of CUDA, a kernel of known
 * length, and the writer's side of the rings. It needs none of CUDA's headers. */
#ifndef MXPROF_TIMING_RIG_H
#define MXPROF_TIMING_RIG_H

#include "record/device_time.h"

enum { STATUS_CANNOT_RUN = 2, CAPTURE_MODE_GLOBAL = 0 };

/* Each returns a CUresult. An address on the device is a uint64_t. */
extern struct cuda {
    void *library;
    int (*cuInit)(unsigned flags);
    int (*cuGetErrorString)(int result, const char **text);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetName)(char *name, int size, int device);
    int (*cuDeviceGetAttribute)(int *value, int attribute, int device);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxGetCurrent)(void **context);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuStreamCreate)(void **stream, unsigned flags);
    int (*cuStreamDestroy_v2)(void *stream);
    int (*cuStreamSynchronize)(void *stream);
    int (*cuMemAlloc_v2)(uint64_t *address, size_t size);
    int (*cuMemcpyHtoD_v2)(uint64_t to, const void *from, size_t size);
    int (*cuMemcpyDtoH_v2)(void *to, uint64_t from, size_t size);
    int (*cuModuleLoadData)(void **module, const void *image);
    int (*cuModuleGetFunction)(void **function, void *module, const char *name);
    int (*cuLaunchKernel)(void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                          unsigned threads_x, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, void *stream, void **parameters, void **extra);
    int (*cuStreamBeginCapture_v2)(void *stream, int mode);
    int (*cuStreamEndCapture)(void *stream, void **graph);
    int (*cuGraphGetNodes)(void *graph, void **nodes, size_t *count);
    int (*cuGraphLaunch)(void *executable, void *stream);
} cuda;

/* Prints a line on stderr, and exits with STATUS_CANNOT_RUN. So does all here, where it fails. */
_Noreturn void cannot_run(const char *format, ...) __attribute__((format(printf, 1, 2)));
void cuda_check(const char *call, int result);
#define CUDA(call, ...) cuda_check(#call, cuda.call(__VA_ARGS__))

void cuda_open(void);
void *cuda_instantiate(void *graph);

struct cuda_stream {
    unsigned gpu;
    int device;
    void *context, *handle, *spin;
};

/* Leaves that GPU's context current. */
struct cuda_stream cuda_new_stream(unsigned gpu);

/* By the GPU's own timer. It must be zeros at first, and stays so on the simulator. */
struct spin_report {
    uint64_t inverted_start, end;
};

enum { SPIN_THREADS = 256 };

/* A kernel that takes `length` nanoseconds, if `blocks` fit on the GPU at once. They run `waves`
 * times in a row. `report` is the address of a spin_report on the device, or 0. */
void spin_in_waves(const struct cuda_stream *stream, uint64_t length, uint64_t report,
                   unsigned blocks, unsigned waves);

static inline void spin(const struct cuda_stream *stream, uint64_t length, uint64_t report) {
    spin_in_waves(stream, length, report, 1, 1);
}

/* The same, and it tells timing of the launch. */
void timed_spin(const struct cuda_stream *stream, uint64_t length, uint64_t report);

/* Unlike clock_sleep(), it moves simulator/virtual_clock.c on. */
void pass_time(uint64_t length);

/* Timing tells streams apart by their threads, so a second stream needs this. */
void on_new_thread(void *(*run)(void *), void *argument);

/* From here on, `handle` gets each answer, on one thread at a time. */
void answers_open(void (*handle)(uint64_t ticket, const struct device_time *time));
/* Hands over those that the resolver has given, and prints its warnings. */
void answers_drain(void);

#endif
