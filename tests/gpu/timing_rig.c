#include "timing_rig.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/threads.h"
#include "device/timing.h"
#include "messages.h"
#include "record/rings.h"

/* Only the simulator reads `length`. The start is inverted so that `max` finds the earliest, from
 * zeros. The version and the target are the first with that `max`, so any driver compiles it. */
static const char spin_ptx[] =
    ".version 3.1\n"
    ".target sm_35\n"
    ".address_size 64\n"
    ".visible .entry spin(.param .u64 length, .param .u64 block_length,\n"
    "                     .param .u64 report) {\n"
    "    .reg .pred %waits, %is_silent;\n"
    "    .reg .b32 %thread;\n"
    "    .reg .b64 %start, %now, %deadline, %report;\n"
    "    mov.u64 %start, %globaltimer;\n"
    "    ld.param.u64 %deadline, [block_length];\n"
    "    add.u64 %deadline, %deadline, %start;\n"
    "AGAIN:\n"
    "    mov.u64 %now, %globaltimer;\n"
    "    setp.lt.u64 %waits, %now, %deadline;\n"
    "    @%waits bra AGAIN;\n"
    "    ld.param.u64 %report, [report];\n"
    "    mov.u32 %thread, %tid.x;\n"
    "    setp.eq.u64 %is_silent, %report, 0;\n"
    "    setp.ne.or.u32 %is_silent, %thread, 0, %is_silent;\n"
    "    @%is_silent bra DONE;\n"
    "    cvta.to.global.u64 %report, %report;\n"
    "    not.b64 %start, %start;\n"
    "    red.global.max.u64 [%report], %start;\n"
    "    red.global.max.u64 [%report+8], %now;\n"
    "DONE:\n"
    "    ret;\n"
    "}\n";

struct cuda cuda;

void cannot_run(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    messages_flush();
    fputs("Cannot run: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    exit(STATUS_CANNOT_RUN);
}

void cuda_check(const char *call, int result) {
    if (!result) return;
    const char *text = NULL;
    cuda.cuGetErrorString(result, &text);
    cannot_run("%s failed with error %d (%s)", call, result, text ? text : "unknown");
}

static void *find(const char *name) {
    void *function = dlsym(cuda.library, name);
    if (!function) cannot_run("the driver lacks %s. It must be for CUDA 10.1 or later", name);
    return function;
}

#define FIND(call) (*(void **)&cuda.call = find(#call))

void cuda_open(void) {
    enum { NO_DEVICE = 100 };
    if (!(cuda.library = dlopen("libcuda.so.1", RTLD_NOW)))
        cannot_run("NVIDIA's driver is not installed (%s)", dlerror());
    FIND(cuInit);
    FIND(cuGetErrorString);
    FIND(cuDeviceGetCount);
    FIND(cuDeviceGet);
    FIND(cuDeviceGetName);
    FIND(cuDeviceGetAttribute);
    FIND(cuDevicePrimaryCtxRetain);
    FIND(cuCtxGetCurrent);
    FIND(cuCtxSetCurrent);
    FIND(cuStreamCreate);
    FIND(cuStreamDestroy_v2);
    FIND(cuStreamSynchronize);
    FIND(cuMemAlloc_v2);
    FIND(cuMemcpyHtoD_v2);
    FIND(cuMemcpyDtoH_v2);
    FIND(cuModuleLoadData);
    FIND(cuModuleGetFunction);
    FIND(cuLaunchKernel);
    FIND(cuStreamBeginCapture_v2);
    FIND(cuStreamEndCapture);
    FIND(cuGraphGetNodes);
    FIND(cuGraphLaunch);
    int count = 0, result = cuda.cuInit(0);
    if (result != NO_DEVICE) cuda_check("cuInit", result);
    if (!result) CUDA(cuDeviceGetCount, &count);
    if (!count) cannot_run("the driver finds no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES");
}

/* The first of these came with CUDA 11.4. */
void *cuda_instantiate(void *graph) {
    int (*with_flags)(void **executable, void *graph, unsigned long long flags);
    int (*with_log)(void **executable, void *graph, void **bad_node, char *log, size_t size);
    void *executable;
    if ((*(void **)&with_flags = dlsym(cuda.library, "cuGraphInstantiateWithFlags"))) {
        cuda_check("cuGraphInstantiateWithFlags", with_flags(&executable, graph, 0));
    } else {
        *(void **)&with_log = find("cuGraphInstantiate");
        cuda_check("cuGraphInstantiate", with_log(&executable, graph, NULL, NULL, 0));
    }
    return executable;
}

/* As MXNet's, it takes turns with the default stream. */
struct cuda_stream cuda_new_stream(unsigned gpu) {
    struct cuda_stream stream = {.gpu = gpu};
    void *module;
    CUDA(cuDeviceGet, &stream.device, (int)gpu);
    CUDA(cuDevicePrimaryCtxRetain, &stream.context, stream.device);
    CUDA(cuCtxSetCurrent, stream.context);
    CUDA(cuModuleLoadData, &module, spin_ptx);
    CUDA(cuModuleGetFunction, &stream.spin, module, "spin");
    CUDA(cuStreamCreate, &stream.handle, 0);
    return stream;
}

void spin_in_waves(const struct cuda_stream *stream, uint64_t length, uint64_t report,
                   unsigned blocks, unsigned waves) {
    uint64_t block_length = length / waves;
    void *parameters[] = {&length, &block_length, &report};
    CUDA(cuLaunchKernel, stream->spin, blocks * waves, 1, 1, SPIN_THREADS, 1, 1, 0, stream->handle,
         parameters, NULL);
}

void timed_spin(const struct cuda_stream *stream, uint64_t length, uint64_t report) {
    spin(stream, length, report);
    timing_launched(0, UNIT_KERNELS, 0);
}

void pass_time(uint64_t length) {
    struct timespec deadline = clock_duration(clock_now() + length);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
}

void on_new_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument)) cannot_run("no thread could be started");
    pthread_join(thread, NULL);
}

static void (*handle_answer)(uint64_t ticket, const struct device_time *time);

static void handle_record(void *context, size_t ring, const struct record *record,
                          const uint64_t *payload) {
    (void)context, (void)ring;
    if (record->kind != REC_DEVICE) return;
    struct device_time time;
    memcpy(&time, payload, sizeof time);
    handle_answer(record->id, &time);
}

void answers_drain(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    rings_drain(handle_record, NULL);
    messages_flush();
    pthread_mutex_unlock(&mutex);
}

static void drain_full_rings(void) {
    for (;;) {
        wakeup_wait(&rings_wakeup, 3600 * SECOND);
        answers_drain();
    }
}

void answers_open(void (*handle)(uint64_t ticket, const struct device_time *time)) {
    static const struct thread thread = {"answers", drain_full_rings};
    handle_answer = handle;
    mxp_trust_stderr();
    rings_open();
    if (!thread_start(&thread)) cannot_run("no thread could be started");
}
