/* Which array an allocation belongs to, and when Python lets go of one. */
#ifndef MXPROF_ARRAYS_H
#define MXPROF_ARRAYS_H

#include "tap/mxnet_abi.h"

/* The variable that this thread is deleting, or 0. */
extern _Thread_local uintptr_t deleted_variable;
extern _Thread_local bool is_getting_scratch;

/* Learns where an array keeps its variable, from an operator that writes the array. */
void arrays_find_variable(const struct mx_ndarray *output, const struct mx_vector *writes);

#endif
