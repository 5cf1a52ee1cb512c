/* The writer's own allocator. A fatal signal can stop a thread inside malloc, with an arena's lock
 * held, and the writer must still finish the trace. So callers must have their signals blocked.
 *
 * A forked child starts with an empty heap, and must not use its parent's blocks. */
#ifndef MXPROF_HEAP_H
#define MXPROF_HEAP_H

#include <stddef.h>

/* Zeroed, and aligned to 8 bytes. These two return NULL where memory ran out. */
void *heap_take(size_t size);
void *heap_resize(void *bytes, size_t size);
void heap_free(void *bytes);
/* Gives the system what has lain unused since the last call. */
void heap_trim(void);
/* The bytes that it has from the system. */
size_t heap_size(void);

#endif
