/* What an engine's worker hands to the resolver: marks, in the order of its stream.
 *
 * A mark is a CUDA event. It ends a piece of an operator's work, which began at the mark before it
 * or at its launch, whichever came later. */
#ifndef MXPROF_STREAMS_H
#define MXPROF_STREAMS_H

#include <pthread.h>
#include <stdatomic.h>

#include "record/device_time.h"

struct mark {
    struct mark *next;
    void *event;
    uint64_t recorded; /* the host's time just before the event was; 0 where it was not */
    uint64_t launched; /* of the piece's launch; 0 where no piece ends here */
    uint64_t since;    /* the host's time from which the piece may count */
    uint64_t ticket;   /* of the operator whose piece it is, or 0 */
    uint64_t bytes;
    enum device_unit unit;
    bool saw_launch; /* or `launched` is only when the operator began or went on */
    bool is_last, has_failed;
    uint64_t unreached_at; /* the host's time when the resolver last found it not yet reached */
    int64_t time;          /* by the device's clock, once the resolver has read it */
};

struct mark_list {
    struct mark *first, *last;
};

/* One thread's work on one GPU. When the thread ends, another may take it over. */
struct stream {
    unsigned gpu, number;
    void *context;
    atomic_bool is_taken;
    pthread_mutex_t mutex; /* of these two lists */
    struct mark_list published, spare;

    struct {
        void *handle;
        struct mark_list spare;
        size_t marks_made;
        uint64_t tickets, ticket; /* the second is of the operator that runs now, or 0 */
        uint64_t began, launched, since, bytes;
        enum device_unit unit;
        struct mark *last_mark; /* kept ready, so that each ticket gets its answer */
    } worker;

    struct {
        struct mark_list unread, read;
        int64_t time; /* of the last mark that it is done with */
        uint64_t ticket, own, first_launch, last_end;
        struct device_time sum;
        bool has_failed;
    } resolver;
};

enum { MAX_STREAMS = 1024 };
/* Only ever added to. */
extern struct stream *streams[MAX_STREAMS];
extern _Atomic size_t stream_count;

/* The calling thread's on that GPU. `handle` is a CUstream. NULL where there can be none. */
struct stream *stream_of_thread(unsigned gpu, void *handle);

/* For the worker. A mark may still lack its event. NULL where too many wait for the device. */
struct mark *stream_take_mark(struct stream *stream);
void stream_publish(struct stream *stream, struct mark *mark);

/* For the resolver: takes what was published, and gives back the marks that it is done with. */
void stream_exchange(struct stream *stream, struct mark_list *used);

static inline void marks_join(struct mark_list *list, struct mark_list *more) {
    if (!more->first) return;
    *(list->first ? &list->last->next : &list->first) = more->first;
    list->last = more->last;
    *more = (struct mark_list){0};
}

static inline void marks_add(struct mark_list *list, struct mark *mark) {
    mark->next = NULL;
    marks_join(list, &(struct mark_list){mark, mark});
}

static inline struct mark *marks_take(struct mark_list *list) {
    struct mark *mark = list->first;
    if (mark) list->first = mark->next;
    return mark;
}

#endif
