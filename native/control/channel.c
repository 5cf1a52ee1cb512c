#include "control/channel.h"

#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK, BACKLOG = 16, OVERFLOW_UID = 65534 };

static bool open_socket(struct descriptor *opened) {
    return descriptor_adopt(opened, socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0));
}

bool channel_listen(struct descriptor *listener, char name[static CHANNEL_NAME_SIZE]) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = sizeof address;
    if (!open_socket(listener)) return false;
    if (bind(listener->number, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        listen(listener->number, BACKLOG) != 0 ||
        getsockname(listener->number, (struct sockaddr *)&address, &length) != 0) {
        descriptor_close(listener);
        return false;
    }
    snprintf(name, CHANNEL_NAME_SIZE, "%.5s", address.sun_path + 1);
    return true;
}

bool channel_accept(const struct descriptor *listener, struct descriptor *peer) {
    return descriptor_is_same_file(listener) &&
           descriptor_adopt(peer, accept4(listener->number, NULL, NULL, FLAGS));
}

bool channel_connect(struct descriptor *peer, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, CHANNEL_NAME_SIZE - 1);
    memcpy(address.sun_path + 1, name, length);
    if (!open_socket(peer)) return false;
    length += offsetof(struct sockaddr_un, sun_path) + 1;
    if (connect(peer->number, (struct sockaddr *)&address, (socklen_t)length) == 0) return true;
    descriptor_close(peer);
    return false;
}

/* In a user namespace, every user from outside has the id of `nobody`. The right to send a signal
 * tells them apart, and signal 0 only asks for it. */
bool channel_is_own_users(const struct descriptor *peer) {
    struct ucred who;
    socklen_t length = sizeof who;
    return getsockopt(peer->number, SOL_SOCKET, SO_PEERCRED, &who, &length) == 0 &&
           who.uid == geteuid() &&
           (who.uid != OVERFLOW_UID || (who.pid > 0 && kill(who.pid, 0) == 0));
}

void channel_send(const struct descriptor *peer, const char *format, ...) {
    char text[PATH_MAX + 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (descriptor_is_same_file(peer)) send(peer->number, text, strlen(text), MSG_NOSIGNAL);
}

int channel_receive(const struct descriptor *peer, char *text, size_t size) {
    int number = -1;
    /* Room for one file alone, so that the kernel closes any others. */
    _Alignas(struct cmsghdr) char files[CMSG_SPACE(sizeof number)];
    struct iovec part = {text, size - 1};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = files,
                             .msg_controllen = CMSG_LEN(sizeof number)};
    ssize_t length =
        descriptor_is_same_file(peer) ? recvmsg(peer->number, &message, MSG_CMSG_CLOEXEC) : -1;
    text[length > 0 ? length : 0] = '\0';
    const struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&number, CMSG_DATA(header), sizeof number);
    return number;
}
