/* How this build of libmxnet passes arguments to a std::function's invoker. GCC 4.8 passes
 * structures by value, and GCC 5 and later by address, whatever MXNet's version. */
#ifndef MXPROF_CONVENTION_H
#define MXPROF_CONVENTION_H

#include "tap/mxnet_abi.h"

struct invocation {
    const struct mx_function *function;
    struct mx_run_context *run;
    struct mx_callback *on_start;    /* NULL before 2.0 */
    struct mx_callback *on_complete; /* NULL for a synchronous function */
};

/* Finds the convention and proves it with harmless pushes. From then on, functions that use the
 * invokers below arrive at `receive`. */
bool convention_detect(void *engine, void (*receive)(struct invocation *));

void (*convention_invoker(bool asynchronous))(void);

/* Calls one of MXNet's own functions. */
void convention_call(const struct invocation *invocation);

#endif
