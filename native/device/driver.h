/* The few calls of NVIDIA's driver that timing needs. They are found at run time, in the driver
 * that the program has loaded itself. */
#ifndef MXPROF_DRIVER_H
#define MXPROF_DRIVER_H

#include <stdbool.h>

enum { CUDA_DEINITIALIZED = 4, CUDA_NOT_READY = 600, CUDA_CAPTURE_RELAXED = 2 };

/* Each returns a CUresult. Contexts, streams and events are opaque pointers. */
extern struct driver {
    int (*cuEventCreate)(void **event, unsigned flags);
    int (*cuEventRecord)(void *event, void *stream);
    int (*cuEventQuery)(void *event);
    int (*cuEventElapsedTime)(float *ms, void *start, void *end);
    int (*cuStreamIsCapturing)(void *stream, int *status);
    int (*cuStreamGetCtx)(void *stream, void **context);
    int (*cuCtxGetCurrent)(void **context);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuThreadExchangeStreamCaptureMode)(int *mode);
    int (*cuGetErrorString)(int result, const char **text);
} driver;

/* False, after a warning, where there is no such driver. */
bool driver_open(void);

/* Calls come between these two. Entering fails once the driver has failed or been closed. */
bool driver_enter(void);
void driver_leave(void);
/* Also waits a moment for the calls that are under way. */
void driver_close(void);
/* For a forked child, in which those calls will never end. */
void driver_abandon(void);

/* Whether a call succeeded. The first that did not ends all timing, with a warning. */
bool driver_check(const char *call, int result);
#define DRIVER(call, ...) driver_check(#call, driver.call(__VA_ARGS__))

/* Ends all timing. `cause` begins the warning's sentence. */
void driver_give_up(const char *cause);

#endif
