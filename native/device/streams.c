#include "device/streams.h"

#include <stdlib.h>

#include "device/driver.h"

/* A real driver stops a thread that is a thousand launches ahead, so this is ample. */
enum { MAX_MARKS = 1 << 18 };

struct stream *streams[MAX_STREAMS];
_Atomic size_t stream_count;

static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t thread_key;
static _Thread_local struct stream **this_threads; /* by GPU */

/* MXNet ends its workers at each fork, and starts new ones. */
static void release_streams(void *argument) {
    struct stream **own = argument;
    for (size_t gpu = 0; gpu < MAX_GPUS; gpu++)
        if (own[gpu]) own[gpu]->is_taken = false;
    this_threads = NULL;
    free(own);
}

__attribute__((constructor)) static void make_thread_key(void) {
    pthread_key_create(&thread_key, release_streams);
}

static struct stream *take_or_add(unsigned gpu, void *context) {
    unsigned number = 0;
    for (size_t i = 0; i < stream_count; i++) {
        if (streams[i]->gpu != gpu) continue;
        if (streams[i]->context == context && !atomic_exchange(&streams[i]->is_taken, true))
            return streams[i];
        number++;
    }
    bool has_room = stream_count < MAX_STREAMS && number < STREAMS_OF_GPU;
    struct stream *stream = has_room ? malloc(sizeof *stream) : NULL;
    if (!stream) return NULL;
    *stream = (struct stream){.gpu = gpu, .number = number, .context = context, .is_taken = true};
    pthread_mutex_init(&stream->mutex, NULL);
    streams[stream_count] = stream;
    stream_count++;
    return stream;
}

struct stream *stream_of_thread(unsigned gpu, void *handle) {
    if (!this_threads && (this_threads = calloc(MAX_GPUS, sizeof *this_threads)))
        pthread_setspecific(thread_key, this_threads);
    if (!this_threads || gpu >= MAX_GPUS) return NULL;
    void *context;
    if (!this_threads[gpu] && DRIVER(cuStreamGetCtx, handle, &context)) {
        pthread_mutex_lock(&adding);
        this_threads[gpu] = take_or_add(gpu, context);
        pthread_mutex_unlock(&adding);
    }
    return this_threads[gpu];
}

struct mark *stream_take_mark(struct stream *stream) {
    if (!stream->worker.spare.first) {
        pthread_mutex_lock(&stream->mutex);
        marks_join(&stream->worker.spare, &stream->spare);
        pthread_mutex_unlock(&stream->mutex);
    }
    struct mark *mark = marks_take(&stream->worker.spare);
    if (mark || stream->worker.marks_made == MAX_MARKS) return mark;
    stream->worker.marks_made++;
    return calloc(1, sizeof *mark);
}

void stream_publish(struct stream *stream, struct mark *mark) {
    pthread_mutex_lock(&stream->mutex);
    marks_add(&stream->published, mark);
    pthread_mutex_unlock(&stream->mutex);
}

void stream_exchange(struct stream *stream, struct mark_list *used) {
    pthread_mutex_lock(&stream->mutex);
    marks_join(&stream->resolver.unread, &stream->published);
    marks_join(&stream->spare, used);
    pthread_mutex_unlock(&stream->mutex);
}
