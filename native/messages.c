#include "messages.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "api.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/threads.h"

#define TIMEOUT (3 * SECOND)
enum { FULL_PIPE_TIMEOUT_MS = 500, MAX_QUEUED = 64 * 1024 };
enum sender { NO_SENDER, SENDING, STALLED };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* taken with signals blocked */
static struct buffer queued;
static struct descriptor trusted = {.number = -1};
static atomic_bool has_queued;
static _Atomic enum sender sender;

static void forget_in_child(void) {
    pthread_mutex_init(&mutex, NULL);
    queued = (struct buffer){0};
    has_queued = false;
    sender = NO_SENDER;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Python opens data files with close-on-exec, which no real stderr has. */
void mxp_trust_stderr(void) {
    struct descriptor current = descriptor_of(STDERR_FILENO);
    if (fcntl(STDERR_FILENO, F_GETFD) != 0) return;
    sigset_t signals = signals_block();
    pthread_mutex_lock(&mutex);
    trusted = current;
    pthread_mutex_unlock(&mutex);
    signals_restore(&signals);
}

static void enqueue(const char *text, size_t length) {
    sigset_t signals = signals_block();
    pthread_mutex_lock(&mutex);
    if (queued.length < MAX_QUEUED) buffer_add(&queued, text, length);
    has_queued = true;
    pthread_mutex_unlock(&mutex);
    signals_restore(&signals);
}

/* A SIGPIPE stays pending on this thread, and ends with it. */
static void write_to_stderr(const char *text, size_t length) {
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    while (length) {
        if (poll(&room, 1, FULL_PIPE_TIMEOUT_MS) == 0) {
            sender = STALLED;
            poll(&room, 1, -1);
        }
        ssize_t done = write(STDERR_FILENO, text, length);
        if (done < 0 && (errno == EAGAIN || errno == EINTR)) continue;
        if (done <= 0) return;
        text += done;
        length -= (size_t)done;
    }
}

/* A program that closes stderr may get its number back for a data file, at any moment. This thread
 * keeps the file that has the number now, so it writes to the one that it has checked. */
static void send_queued(void) {
    if (descriptors_make_private(STDERR_FILENO + 1)) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
    }
    pthread_mutex_lock(&mutex);
    struct buffer text = queued;
    struct descriptor destination = trusted;
    queued = (struct buffer){0};
    has_queued = false;
    pthread_mutex_unlock(&mutex);
    if (descriptor_is_same_file(&destination)) write_to_stderr(text.bytes, text.length);
    buffer_free(&text);
    sender = NO_SENDER;
}

bool messages_send(void) {
    static const struct thread thread = {"mxprof-stderr", send_queued};
    enum sender none = NO_SENDER;
    if (!has_queued || !atomic_compare_exchange_strong(&sender, &none, SENDING)) return true;
    if (thread_start(&thread)) return true;
    sender = NO_SENDER;
    return false;
}

void messages_flush(void) {
    uint64_t deadline = clock_now() + TIMEOUT;
    while ((has_queued || sender == SENDING) && sender != STALLED && messages_send()) {
        enum sender sending = SENDING;
        if (clock_now() > deadline) atomic_compare_exchange_strong(&sender, &sending, STALLED);
        clock_sleep(50 * MICROSECOND);
    }
}

void mxp_say(const char *text, size_t length) {
    enqueue(text, length);
    messages_flush();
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
    enqueue(line, length);
    errno = saved_errno;
}
