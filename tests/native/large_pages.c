/* Linked with --wrap, this gives the core the 64 kB pages of some Arm kernels. */
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>

enum { PAGE = 64 << 10 };

void *__real_mmap(void *address, size_t size, int access, int flags, int file, off_t offset);
int __real_madvise(void *address, size_t size, int advice);

static uintptr_t round_up(uintptr_t value) {
    return (value + PAGE - 1) / PAGE * PAGE;
}

int __wrap_getpagesize(void) {
    return PAGE;
}

void *__wrap_mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
    void *pages = __real_mmap(address, round_up(size) + PAGE, access, flags, file, offset);
    return pages == MAP_FAILED ? pages : (void *)round_up((uintptr_t)pages);
}

int __wrap_madvise(void *address, size_t size, int advice) {
    if ((uintptr_t)address % PAGE == 0) return __real_madvise(address, round_up(size), advice);
    errno = EINVAL;
    return -1;
}
