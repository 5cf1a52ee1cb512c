#include "device/driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "messages.h"

#define CLOSING_TIMEOUT SECOND

struct driver driver;

static atomic_bool is_closed;
static _Atomic unsigned callers;

void driver_give_up(const char *cause) {
    if (!atomic_exchange(&is_closed, true))
        warn_user("%s, so from here on GPU operators are marked as launch only, and their "
                  "execution is not timed. Check the driver with nvidia-smi, or set "
                  "MXPROF_GPU_TIMES=0 to do without these times and this warning",
                  cause);
}

bool driver_check(const char *call, int result) {
    if (result == CUDA_DEINITIALIZED) is_closed = true; /* the process is ending */
    if (!result || is_closed) return !result;
    const char *text = NULL;
    char cause[256];
    driver.cuGetErrorString(result, &text);
    snprintf(cause, sizeof cause, "the CUDA driver's %s failed with error %d (%s)", call, result,
             text ? text : "unknown");
    driver_give_up(cause);
    return false;
}

static bool find(void *library, const char *name, void *function) {
    char cause[128];
    if ((*(void **)function = dlsym(library, name))) return true;
    snprintf(cause, sizeof cause, "the CUDA driver lacks %s, which came with CUDA 10.1", name);
    driver_give_up(cause);
    return false;
}

#define FIND(call) find(library, #call, &driver.call)

/* Every driver keeps these names, though newer headers may lead to a _v2. */
bool driver_open(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) driver_give_up("the program has not loaded libcuda.so.1");
    return library && FIND(cuEventCreate) && FIND(cuEventRecord) && FIND(cuEventQuery) &&
           FIND(cuEventElapsedTime) && FIND(cuStreamIsCapturing) && FIND(cuStreamGetCtx) &&
           FIND(cuCtxGetCurrent) && FIND(cuCtxSetCurrent) &&
           FIND(cuThreadExchangeStreamCaptureMode) && FIND(cuGetErrorString);
}

/* This and driver_close() each write one variable and then read the other's. Only the default
 * ordering of atomics, and not release and acquire, makes at least one of them see the other. */
bool driver_enter(void) {
    callers++;
    if (!is_closed) return true;
    callers--;
    return false;
}

void driver_leave(void) {
    callers--;
}

void driver_close(void) {
    is_closed = true;
    for (uint64_t deadline = clock_now() + CLOSING_TIMEOUT; callers && clock_now() < deadline;)
        clock_sleep(50 * MICROSECOND);
}

void driver_abandon(void) {
    is_closed = true;
    callers = 0;
}
