/* The Unix sockets over which `mxprof record` and the agent talk, one short text at a time. Their
 * names are abstract, so they leave no file. */
#ifndef MXPROF_CHANNEL_H
#define MXPROF_CHANNEL_H

#include <stddef.h>

#include "base/descriptor.h"

/* The kernel chooses a name of five hexadecimal digits, so nobody can take it beforehand. */
enum { CHANNEL_NAME_SIZE = 6 };

/* These return false on a failure. */
bool channel_listen(struct descriptor *listener, char name[static CHANNEL_NAME_SIZE]);
bool channel_accept(const struct descriptor *listener, struct descriptor *peer);
bool channel_connect(struct descriptor *peer, const char *name);

bool channel_is_own_users(const struct descriptor *peer);

void channel_send(const struct descriptor *peer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Returns the number of the file that came with the text, or -1. */
int channel_receive(const struct descriptor *peer, char *text, size_t size);

#endif
