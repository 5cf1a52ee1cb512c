/* What the test collectors share: their log, and the switch that makes them misbehave. */
#ifndef COLLECTOR_LOG_H
#define COLLECTOR_LOG_H

#include <assert.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool behaves_as(const char *behaviour) {
    const char *chosen = getenv("COLLECTOR_BEHAVIOUR");
    return chosen && strcmp(chosen, behaviour) == 0;
}

/* Appends to PROTOCOL.log. One write for each line keeps threads and processes apart. */
static void log_call(const char *protocol, const char *call, const char *domain, const char *name) {
    char path[32], line[1024];
    snprintf(path, sizeof path, "%s.log", protocol);
    int length = snprintf(line, sizeof line, "%d\t%ld\t%s\t%s\t%s\n", getpid(), syscall(SYS_gettid),
                          call, domain, name);
    assert(length < (int)sizeof line);
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    ssize_t written = write(log, line, length);
    assert(written == length);
    close(log);
}

#endif
