#include "base/heap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

/* Small blocks lie in slabs, each of one size. Sizes go up by 16 bytes to 512, and then in four
 * steps to each power of two. Large blocks are mappings. */
enum { STEP = 16, EVEN_CLASSES = 32, SIZE_CLASSES = EVEN_CLASSES + 5 * 4, LARGEST = 16 << 10 };
enum { SLAB = 64 << 10 };

/* The word before a block. It is 0 in a forked child. */
union header {
    struct slab *slab;
    size_t mapping; /* its size, with the lowest bit set */
    union header *next_free;
};

struct slab {
    struct slab *next, **link; /* among those with room, or else among the empty ones */
    union header *free;
    uint32_t block_size, blocks;
    uint32_t used, touched; /* bytes from its start: for this size, and ever */
};

static struct heap {
    pthread_mutex_t mutex;
    struct slab *with_room[SIZE_CLASSES], *empty;
    size_t empty_count, idle_count; /* the second is the least of the first since the last trim */
    _Atomic size_t bytes;
} heap = {.mutex = PTHREAD_MUTEX_INITIALIZER};

size_t heap_size(void) {
    return heap.bytes;
}

static void forget_in_child(void) {
    heap = (struct heap){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor(101))) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Rounds `size` up to that of its class. */
static size_t class_of(size_t *size) {
    size_t last = *size - 1, power = 63 - (size_t)__builtin_clzll(last | 1);
    bool is_even = *size <= STEP * EVEN_CLASSES;
    *size = (last | (is_even ? STEP - 1 : ((size_t)1 << (power - 2)) - 1)) + 1;
    return is_even ? last / STEP : EVEN_CLASSES + 4 * (power - 9) + (last >> (power - 2) & 3);
}

/* Before Linux 4.14 a child keeps a copy, which it never uses. */
static void *map_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    madvise(pages, size, MADV_WIPEONFORK);
    return pages;
}

static void link_slab(struct slab *slab, struct slab **list) {
    if ((slab->next = *list)) slab->next->link = &slab->next;
    *(slab->link = list) = slab;
}

static void unlink_slab(struct slab *slab) {
    if ((*slab->link = slab->next)) slab->next->link = slab->link;
}

static bool is_full(const struct slab *slab) {
    return !slab->free && slab->used + slab->block_size > SLAB;
}

static struct slab *take_empty_slab(void) {
    struct slab *slab = heap.empty;
    if (!slab) return map_pages(SLAB);
    unlink_slab(slab);
    if (--heap.empty_count < heap.idle_count) heap.idle_count = heap.empty_count;
    return slab;
}

static union header *take_small(size_t size) {
    struct slab **list = &heap.with_room[class_of(&size)], *slab = *list;
    if (!slab) {
        if (!(slab = take_empty_slab())) return NULL;
        *slab = (struct slab){
            .block_size = (uint32_t)size, .used = sizeof *slab, .touched = slab->touched};
        link_slab(slab, list);
    }
    union header *block = slab->free;
    if (block) {
        slab->free = block->next_free;
    } else {
        block = (union header *)((char *)slab + slab->used);
        slab->used += (uint32_t)size;
        if (slab->used > slab->touched) {
            heap.bytes += slab->used - slab->touched;
            slab->touched = slab->used;
        }
    }
    slab->blocks++;
    if (is_full(slab)) unlink_slab(slab);
    block->slab = slab;
    return block;
}

/* The only slab of a size stays, since blocks often come and go one at a time. */
static void free_small(union header *block) {
    struct slab *slab = block->slab;
    size_t size = slab->block_size;
    if (is_full(slab)) link_slab(slab, &heap.with_room[class_of(&size)]);
    block->next_free = slab->free;
    slab->free = block;
    if (--slab->blocks || (!slab->next && heap.with_room[class_of(&size)] == slab)) return;
    unlink_slab(slab);
    link_slab(slab, &heap.empty);
    heap.empty_count++;
}

void heap_trim(void) {
    pthread_mutex_lock(&heap.mutex);
    for (size_t count = heap.idle_count; count; count--) {
        struct slab *slab = take_empty_slab();
        heap.bytes -= slab->touched;
        munmap(slab, SLAB);
    }
    heap.idle_count = heap.empty_count;
    pthread_mutex_unlock(&heap.mutex);
}

/* AddressSanitizer sees only into blocks that come from malloc. */
#ifdef __SANITIZE_ADDRESS__
enum { USE_MALLOC = 1 };
#else
enum { USE_MALLOC = 0 };
#endif

/* ThreadSanitizer does not see mremap, and takes a reused address for a race. */
#ifdef __SANITIZE_THREAD__
enum { USE_MREMAP = 0 };
#else
enum { USE_MREMAP = 1 };
#endif

static size_t with_header(size_t wanted) {
    return (wanted + sizeof(union header) + 1) & ~(size_t)1;
}

static size_t size_of(const union header *block) {
    return block->mapping & 1 ? block->mapping - 1 : block->slab->block_size;
}

void *heap_take(size_t wanted) {
    if (USE_MALLOC) return calloc(1, wanted);
    size_t size = with_header(wanted);
    union header *block;
    if (size > LARGEST) {
        if (!(block = map_pages(size))) return NULL;
        block->mapping = size | 1;
        heap.bytes += size;
        return block + 1;
    }
    pthread_mutex_lock(&heap.mutex);
    block = take_small(size);
    pthread_mutex_unlock(&heap.mutex);
    return block ? memset(block + 1, 0, wanted) : NULL;
}

void *heap_resize(void *bytes, size_t wanted) {
    if (USE_MALLOC) return realloc(bytes, wanted);
    if (!bytes) return heap_take(wanted);
    union header *block = (union header *)bytes - 1;
    size_t has = size_of(block), size = with_header(wanted);
    if (USE_MREMAP && has > LARGEST && size > LARGEST) {
        if ((block = mremap(block, has, size, MREMAP_MAYMOVE)) == MAP_FAILED) return NULL;
        heap.bytes += size - has;
        block->mapping = size | 1;
        return block + 1;
    }
    if (size <= has && size > has / 2) return bytes;
    void *moved = heap_take(wanted);
    if (!moved) return NULL;
    memcpy(moved, bytes, size < has ? wanted : has - sizeof *block);
    heap_free(bytes);
    return moved;
}

void heap_free(void *bytes) {
    if (USE_MALLOC || !bytes) {
        free(bytes);
        return;
    }
    union header *block = (union header *)bytes - 1;
    if (block->mapping & 1) {
        heap.bytes -= size_of(block);
        munmap(block, size_of(block));
    } else if (block->slab) {
        pthread_mutex_lock(&heap.mutex);
        free_small(block);
        pthread_mutex_unlock(&heap.mutex);
    }
}
