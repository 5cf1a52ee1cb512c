#include "warn.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct stat first_stderr;

__attribute__((constructor)) static void remember_stderr(void) {
    fstat(STDERR_FILENO, &first_stderr);
}

/* A program that closes its descriptors may get number 2 back for a data file. */
static int stderr_is_safe(void) {
    struct stat now;
    if (fstat(STDERR_FILENO, &now) != 0) return 0;
    return S_ISCHR(now.st_mode) ||
           (now.st_dev == first_stderr.st_dev && now.st_ino == first_stderr.st_ino);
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
