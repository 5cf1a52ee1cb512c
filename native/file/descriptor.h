/* A descriptor that survives a program which closes or reuses all of its own. */
#ifndef MXPROF_DESCRIPTOR_H
#define MXPROF_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/stat.h>

struct descriptor {
    int number;
    dev_t device;
    ino_t inode;
};

void descriptor_adopt(struct descriptor *descriptor, int number);
bool descriptor_is_ours(const struct descriptor *descriptor);
/* Fails with ENOENT where `path` has become another file. */
bool descriptor_reopen(struct descriptor *descriptor, const char *path);
void descriptor_close(struct descriptor *descriptor);

/* A child that kept them would hold its parent's locks after the parent's death. */
void descriptors_close_in_child(void);

#endif
