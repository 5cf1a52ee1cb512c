#include "output/file/flusher.h"

#include <errno.h>

#include "base/heap.h"
#include "base/threads.h"
#include "messages.h"
#include "output/file/claim.h"

enum { MAX_SPARE_BYTES = 2 * 1024 * 1024 };

struct batch {
    struct write_request request;
    struct buffer body, tail;
    const struct mxp_run *run; /* makes it a claim, with the path in `body` */
    void (*task)(bool);        /* makes it a call of this */
    struct batch *next;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct batch *first, *last;
    struct buffer spare; /* a written body, whose pages are already mapped */
    _Atomic uint64_t backlog, served, claims_done;
    uint64_t claims_asked;
    _Atomic(struct trace_file *) claimed; /* until the collector takes it */
    struct buffer wanted_path;            /* of the latest claim */
    const struct trace_file *latest;      /* what came of it; only a later claim closes it */
} flusher;

static struct trace_file no_file;

static void report(struct trace_file *file, int error) {
    if (atomic_exchange(&file->has_failed, true) || file->is_window) return;
    /* `%%mxprof` removes a cell's file, though a child may outlive the cell. */
    if (error == ENOENT && strstr(file->path, "/mxprof-cell-")) return;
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
    struct trace_file *file = batch->request.file;
    int error = file ? trace_file_write(&batch->request, &batch->body, &batch->tail) : 0;
    if (error) {
        file->lost_events += batch->request.events;
        /* A program may remove a file that it has finished with. */
        if (error != ENOENT || batch->request.events) report(file, error);
    }
    if (batch->request.is_last) trace_file_close(file);
    flusher.backlog -= batch->body.length;
    flusher.served = batch->request.flush;
}

/* Asking again for the same path changes nothing, unless its file was removed meanwhile. */
static bool is_settled(const char *path) {
    struct stat status;
    const struct trace_file *file = flusher.latest;
    return flusher.wanted_path.length && strcmp(path, flusher.wanted_path.bytes) == 0 &&
           (!file || (stat(file->path, &status) == 0 && status.st_ino == file->descriptor.inode));
}

static void claim(const struct batch *batch) {
    const char *path = batch->body.bytes;
    if (path && !is_settled(path)) {
        struct trace_file *file = *path ? claim_file(path, batch->run) : NULL;
        flusher.latest = file;
        flusher.wanted_path.length = 0;
        buffer_add(&flusher.wanted_path, path, batch->body.length);
        struct trace_file *unused = atomic_exchange(&flusher.claimed, file ? file : &no_file);
        if (unused && unused != &no_file) trace_file_close(unused);
    }
    flusher.claims_done++;
}

static void serve(void) {
    bool has_private_table = descriptors_make_private(0);
    pthread_mutex_lock(&flusher.mutex);
    for (;;) {
        while (!flusher.first) pthread_cond_wait(&flusher.has_work, &flusher.mutex);
        struct batch *batch = flusher.first;
        flusher.first = batch->next;
        pthread_mutex_unlock(&flusher.mutex);

        if (batch->run)
            claim(batch);
        else if (batch->task)
            batch->task(has_private_table);
        else
            write_batch(batch);

        pthread_mutex_lock(&flusher.mutex);
        if (!flusher.spare.bytes && !batch->body.failed && batch->body.capacity <= MAX_SPARE_BYTES)
            flusher.spare = (struct buffer){batch->body.bytes, 0, batch->body.capacity, false};
        else
            buffer_free(&batch->body);
        buffer_free(&batch->tail);
        heap_free(batch);
    }
}

bool flusher_start(void) {
    static const struct thread thread = {"mxprof-flusher", serve};
    memset(&flusher, 0, sizeof flusher);
    pthread_mutex_init(&flusher.mutex, NULL);
    pthread_cond_init(&flusher.has_work, NULL);
    return thread_start_permanent(&thread);
}

static struct batch *new_batch(void) {
    struct batch *batch = heap_take(sizeof *batch);
    if (!batch) return NULL;
    *(flusher.first ? &flusher.last->next : &flusher.first) = batch;
    return flusher.last = batch;
}

void flusher_submit(const struct write_request *request, struct buffer *body, struct buffer *tail) {
    pthread_mutex_lock(&flusher.mutex);
    struct batch *batch = flusher.first ? flusher.last : NULL;
    if (!batch || batch->run || batch->task || batch->request.file != request->file ||
        batch->request.is_last)
        batch = new_batch();
    if (batch) {
        uint64_t earlier_events = batch->request.events, earlier_bytes = batch->body.length;
        batch->request = *request;
        batch->request.events += earlier_events;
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

uint64_t flusher_claim(const char *path, const struct mxp_run *run) {
    pthread_mutex_lock(&flusher.mutex);
    struct batch *batch = new_batch();
    if (batch) {
        batch->run = run;
        buffer_add(&batch->body, path, strlen(path) + 1);
        flusher.claims_asked++;
        pthread_cond_signal(&flusher.has_work);
    }
    uint64_t number = flusher.claims_asked;
    pthread_mutex_unlock(&flusher.mutex);
    return number;
}

void flusher_call(void (*task)(bool has_private_table)) {
    pthread_mutex_lock(&flusher.mutex);
    struct batch *batch = new_batch();
    if (batch) batch->task = task;
    pthread_cond_signal(&flusher.has_work);
    pthread_mutex_unlock(&flusher.mutex);
}

bool flusher_has_claimed(uint64_t number) {
    return flusher.claims_done >= number;
}

bool flusher_take_claimed(struct trace_file **file) {
    struct trace_file *claimed = atomic_exchange(&flusher.claimed, NULL);
    *file = claimed == &no_file ? NULL : claimed;
    return claimed != NULL;
}

uint64_t flusher_backlog(void) {
    return flusher.backlog;
}

uint64_t flusher_served(void) {
    return flusher.served;
}
