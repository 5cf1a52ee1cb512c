/* Imperative::InvokeOp returns a C++ object, at an address that its caller passes unseen. On
 * AArch64 that has a register of its own, which C cannot name. These make it an argument. */
#ifndef MXPROF_INVOKE_H
#define MXPROF_INVOKE_H

#ifdef __cplusplus
extern "C" {
#endif

#define INVOKE_PARAMETERS                                                                          \
    void *imperative, const void *context, const struct mx_node_attrs *attrs,                      \
        const struct mx_vector *inputs, const void *outputs, const void *requests, int mode,       \
        void *state
#define INVOKE_ARGUMENTS imperative, context, attrs, inputs, outputs, requests, mode, state

struct mx_node_attrs;
struct mx_vector;

/* A function to put in InvokeOp's place, which calls `receive`. */
void *invoke_replacement(void (*receive)(void *result, INVOKE_PARAMETERS));
void invoke_call(void *original, void *result, INVOKE_PARAMETERS);

#ifdef __cplusplus
}
#endif

#endif
