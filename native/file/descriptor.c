#include "file/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* Far from the numbers that a program gets next, and below the usual limit of 1024. */
enum { HIGH_NUMBER = 700, MAX_OPEN = 16 };

static _Atomic(struct descriptor *) open_descriptors[MAX_OPEN];

static void replace_entry(struct descriptor *old, struct descriptor *new) {
    for (size_t i = 0; i < MAX_OPEN; i++) {
        struct descriptor *expected = old;
        if (atomic_compare_exchange_strong(&open_descriptors[i], &expected, new)) return;
    }
}

static int move_high(int number) {
    int high = fcntl(number, F_DUPFD_CLOEXEC, HIGH_NUMBER);
    if (high < 0) return number;
    close(number);
    return high;
}

void descriptor_adopt(struct descriptor *descriptor, int number) {
    struct stat status = {0};
    fstat(number, &status);
    *descriptor = (struct descriptor){move_high(number), status.st_dev, status.st_ino};
    replace_entry(NULL, descriptor);
}

bool descriptor_is_ours(const struct descriptor *descriptor) {
    struct stat status;
    return fstat(descriptor->number, &status) == 0 && status.st_dev == descriptor->device &&
           status.st_ino == descriptor->inode;
}

bool descriptor_reopen(struct descriptor *descriptor, const char *path) {
    int number = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (number < 0) return false;
    descriptor->number = move_high(number);
    if (descriptor_is_ours(descriptor)) return true;
    close(descriptor->number);
    descriptor->number = -1;
    errno = ENOENT;
    return false;
}

void descriptor_close(struct descriptor *descriptor) {
    if (descriptor_is_ours(descriptor)) close(descriptor->number);
    replace_entry(descriptor, NULL);
}

void descriptors_close_in_child(void) {
    for (size_t i = 0; i < MAX_OPEN; i++) {
        struct descriptor *descriptor = open_descriptors[i];
        if (descriptor) descriptor_close(descriptor);
    }
}
