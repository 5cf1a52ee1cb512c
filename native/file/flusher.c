#include "file/flusher.h"

#include <errno.h>

#include "base/heap.h"
#include "base/threads.h"
#include "warn.h"

enum { MAX_SPARE_BYTES = 2 * 1024 * 1024 };

struct batch {
    struct delivery delivery;
    struct buffer body, tail;
    struct batch *next;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct batch *first, *last;
    struct buffer spare; /* a written body, whose pages are already mapped */
    _Atomic uint64_t backlog, served;
} flusher;

static void report(struct trace_file *file, int error) {
    if (atomic_exchange(&file->has_failed, true)) return;
    if (error == EILSEQ || error == ENOENT)
        warn_user("%s was %s while the program ran, so its timeline stops here. Set MXPROF_OUTPUT "
                  "to a file that nothing else touches",
                  file->path, error == ENOENT ? "removed" : "overwritten");
    else
        warn_user("cannot write %s: %s. The file stays valid and its timeline stops here. Make "
                  "room, or set MXPROF_OUTPUT to another disk or a .gz file",
                  file->path, strerror(error));
}

static void write_batch(struct batch *batch) {
    struct trace_file *file = batch->delivery.file;
    if (!file) return;
    int error = trace_file_write(file, &batch->body, &batch->tail);
    if (error) {
        file->lost_events += batch->delivery.events;
        /* A program may remove a file that it has finished with. */
        if (error != ENOENT || batch->delivery.events) report(file, error);
    }
    if (batch->delivery.is_last) trace_file_close(file);
}

static void *run(void *unused) {
    (void)unused;
    pthread_mutex_lock(&flusher.mutex);
    for (;;) {
        while (!flusher.first) pthread_cond_wait(&flusher.has_work, &flusher.mutex);
        struct batch *batch = flusher.first;
        flusher.first = batch->next;
        pthread_mutex_unlock(&flusher.mutex);

        write_batch(batch);
        flusher.backlog -= batch->body.length;
        flusher.served = batch->delivery.ticket;

        pthread_mutex_lock(&flusher.mutex);
        if (!flusher.spare.bytes && !batch->body.failed && batch->body.capacity <= MAX_SPARE_BYTES)
            flusher.spare = (struct buffer){batch->body.bytes, 0, batch->body.capacity, false};
        else
            buffer_free(&batch->body);
        buffer_free(&batch->tail);
        heap_free(batch);
    }
    return NULL;
}

bool flusher_start(void) {
    memset(&flusher, 0, sizeof flusher);
    pthread_mutex_init(&flusher.mutex, NULL);
    pthread_cond_init(&flusher.has_work, NULL);
    return thread_start(run, NULL, "mxprof-flusher");
}

static struct batch *new_batch(void) {
    struct batch *batch = heap_take(sizeof *batch);
    if (!batch) return NULL;
    *(flusher.first ? &flusher.last->next : &flusher.first) = batch;
    return flusher.last = batch;
}

void flusher_submit(const struct delivery *delivery, struct buffer *body, struct buffer *tail) {
    pthread_mutex_lock(&flusher.mutex);
    struct batch *batch = flusher.first ? flusher.last : NULL;
    if (!batch || batch->delivery.file != delivery->file || batch->delivery.is_last)
        batch = new_batch();
    if (batch) {
        uint64_t earlier_events = batch->delivery.events, earlier_bytes = batch->body.length;
        batch->delivery = *delivery;
        batch->delivery.events += earlier_events;
        if (batch->body.bytes) {
            buffer_add(&batch->body, body->bytes, body->length);
            batch->body.failed |= body->failed;
            *body = (struct buffer){body->bytes, 0, body->capacity, false};
        } else {
            batch->body = *body;
            *body = flusher.spare;
            flusher.spare = (struct buffer){0};
        }
        flusher.backlog += batch->body.length - earlier_bytes;
        buffer_free(&batch->tail);
        batch->tail = *tail;
        *tail = (struct buffer){0};
        pthread_cond_signal(&flusher.has_work);
    }
    pthread_mutex_unlock(&flusher.mutex);
}

uint64_t flusher_backlog(void) {
    return flusher.backlog;
}

uint64_t flusher_served(void) {
    return flusher.served;
}
