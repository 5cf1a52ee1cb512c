/* Descriptors in a process whose program may close, and then reuse, any number at any moment. */
#ifndef MXPROF_DESCRIPTOR_H
#define MXPROF_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/stat.h>

/* Gives the calling thread a table of descriptors that no other thread can reach, with copies of
 * those below `first_closed`. False where the kernel or a container's filter refuses. */
bool descriptors_make_private(unsigned first_closed);
/* For a thread that was started by one with such a table, and so shares it. */
void descriptors_note_private(void);

/* A number, and the file that it had. That is the only guard in a table that is not private. */
struct descriptor {
    int number;
    dev_t device;
    ino_t inode;
};

struct descriptor descriptor_of(int number);
bool descriptor_is_same_file(const struct descriptor *descriptor);

/* `descriptor` must stay where it is until it is closed. False, with errno set, on a failure. */
bool descriptor_open(struct descriptor *descriptor, const char *path, int flags);
/* The same for a number that is open already, or negative. */
bool descriptor_adopt(struct descriptor *descriptor, int number);
/* Fails with ENOENT where `path` has become another file. */
bool descriptor_reopen(struct descriptor *descriptor, const char *path);
void descriptor_close(struct descriptor *descriptor);

/* A child that kept them would hold its parent's locks after the parent's death. */
void descriptors_close_in_child(void);

#endif
