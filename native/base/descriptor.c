#include "base/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* Far from the numbers that a program gets next, and below the usual limit of 1024. */
enum { HIGH_NUMBER = 700, MAX_OPEN = 16 };
/* Old headers lack these. They are the same on every architecture. */
enum { SYSCALL_CLOSE_RANGE = 436, UNSHARE_FIRST = 2 };

/* A forked child reads only the copies: an original may lie on the heap, which it finds wiped. */
static struct entry {
    _Atomic(const struct descriptor *) original;
    struct descriptor copy;
} in_programs_table[MAX_OPEN];
static _Thread_local bool has_private_table;

/* For kernels before 5.9. Copies that stayed open would keep the program's pipes from ending. */
static bool unshare_and_close(unsigned first_closed) {
    static const char listing[] = "/proc/thread-self/fd";
    if (access(listing, R_OK) != 0 || unshare(CLONE_FILES) != 0) return false;
    close((int)first_closed); /* makes room in a full table */
    DIR *folder = opendir(listing);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int number = entry->d_name[0] == '.' ? -1 : atoi(entry->d_name);
        if (number >= (int)first_closed && number != dirfd(folder)) close(number);
    }
    if (folder) closedir(folder);
    return true;
}

bool descriptors_make_private(unsigned first_closed) {
    has_private_table = syscall(SYSCALL_CLOSE_RANGE, first_closed, ~0u, UNSHARE_FIRST) == 0 ||
                        unshare_and_close(first_closed);
    return has_private_table;
}

void descriptors_note_private(void) {
    has_private_table = true;
}

struct descriptor descriptor_of(int number) {
    struct stat status = {0};
    fstat(number, &status);
    return (struct descriptor){number, status.st_dev, status.st_ino};
}

bool descriptor_is_same_file(const struct descriptor *descriptor) {
    struct stat status;
    return fstat(descriptor->number, &status) == 0 && status.st_dev == descriptor->device &&
           status.st_ino == descriptor->inode;
}

static void replace_entry(const struct descriptor *old, const struct descriptor *new) {
    for (size_t i = 0; i < MAX_OPEN && !has_private_table; i++) {
        struct entry *entry = &in_programs_table[i];
        const struct descriptor *expected = old;
        if (!atomic_compare_exchange_strong(&entry->original, &expected, new)) continue;
        if (new) entry->copy = *new;
        return;
    }
}

/* In a private table too, a low number is unsafe: libc writes its last words to number 2. */
static int move_high(int number) {
    /* ThreadSanitizer takes equal numbers in two tables for one descriptor. */
    int lowest = HIGH_NUMBER + (has_private_table ? MAX_OPEN : 0);
    int high = number < 0 ? -1 : fcntl(number, F_DUPFD_CLOEXEC, lowest);
    if (high < 0) return number;
    close(number);
    return high;
}

static int open_low(const char *path, int flags) {
    return open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
}

bool descriptor_open(struct descriptor *descriptor, const char *path, int flags) {
    return descriptor_adopt(descriptor, open_low(path, flags));
}

bool descriptor_adopt(struct descriptor *descriptor, int number) {
    *descriptor = (struct descriptor){.number = move_high(number)};
    if (descriptor->number < 0) return false;
    *descriptor = descriptor_of(descriptor->number);
    replace_entry(NULL, descriptor);
    return true;
}

bool descriptor_reopen(struct descriptor *descriptor, const char *path) {
    if ((descriptor->number = move_high(open_low(path, O_RDWR))) < 0) return false;
    if (descriptor_is_same_file(descriptor)) {
        replace_entry(descriptor, descriptor);
        return true;
    }
    close(descriptor->number);
    descriptor->number = -1;
    errno = ENOENT;
    return false;
}

void descriptor_close(struct descriptor *descriptor) {
    if (descriptor_is_same_file(descriptor)) close(descriptor->number);
    replace_entry(descriptor, NULL);
}

void descriptors_close_in_child(void) {
    for (size_t i = 0; i < MAX_OPEN; i++) {
        struct entry *entry = &in_programs_table[i];
        if (atomic_exchange(&entry->original, NULL)) descriptor_close(&entry->copy);
    }
}
