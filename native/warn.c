#include "warn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "api.h"
#include "base/threads.h"

/* A program that closes its descriptors may get number 2 back for a data file. Python opens those
 * with close-on-exec, which no real stderr has. */
static int stderr_is_safe(void) {
    return fcntl(STDERR_FILENO, F_GETFD) == 0;
}

/* If nobody reads the pipe, the SIGPIPE is ours and must not reach the program. */
void mxp_say(const char *text, size_t length) {
    sigset_t only, before;
    sigemptyset(&only);
    sigaddset(&only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &only, &before);
    if (stderr_is_safe() && write(STDERR_FILENO, text, length) < 0 && errno == EPIPE)
        sigtimedwait(&only, NULL, &(struct timespec){0});
    signals_restore(&before);
}

void warn_user(const char *format, ...) {
    int saved_errno = errno;
    char line[2048] = "mxprof: warning: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ') line[length] = '?';
    line[length++] = '\n';
    mxp_say(line, length);
    errno = saved_errno;
}
