#include "sample/peek.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int memory_file;
static pid_t own_tid; /* the pid would not do once the first thread has ended */

/* The file comes first, since a filter of system calls may forbid process_vm_readv. But a process
 * that has changed its user cannot open the file. */
bool peek_begin(bool may_open_files) {
    memory_file = may_open_files ? open("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC) : -1;
    own_tid = (pid_t)syscall(SYS_gettid);
    pid_t copy;
    return peek(&copy, (uintptr_t)&own_tid, sizeof copy);
}

bool peek(void *copy, uintptr_t address, size_t size) {
    struct iovec to = {copy, size}, from = {(void *)address, size};
    ssize_t copied = memory_file >= 0 ? pread(memory_file, copy, size, (off_t)address)
                                      : process_vm_readv(own_tid, &to, 1, &from, 1, 0);
    return copied == (ssize_t)size;
}
