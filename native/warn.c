#include "warn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A program that closes its descriptors may get number 2 back for a data file. Python opens those
 * with close-on-exec, which no real stderr has. */
static int stderr_is_safe(void) {
    return fcntl(STDERR_FILENO, F_GETFD) == 0;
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
    if (stderr_is_safe()) {
        ssize_t written = write(STDERR_FILENO, line, length);
        (void)written;
    }
    errno = saved_errno;
}
