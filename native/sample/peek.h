/* Copies the program's memory while it runs. The kernel does the reading, so an address that has
 * just been freed gives an error or old bytes, and never a fault. For the sampler's thread alone.
 */
#ifndef MXPROF_PEEK_H
#define MXPROF_PEEK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* False, with errno set, where the system allows no way. */
bool peek_begin(bool may_open_files);
bool peek(void *copy, uintptr_t address, size_t size);

#endif
