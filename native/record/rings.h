/* One ring for each thread that records, recycled when the thread ends. */
#ifndef MXPROF_RINGS_H
#define MXPROF_RINGS_H

#include "base/wakeup.h"
#include "record/ring.h"

enum { MAX_RINGS = 4096 };

/* Sent when a ring has taken half its capacity. */
extern struct wakeup rings_wakeup;

/* Records are accepted from rings_open until the next fork. */
void rings_open(void);
void rings_reset_in_child(void);

/* Stamps the record with the time, and queues it on the calling thread's ring. */
void rings_emit(struct record *record, const uint64_t *payload);

typedef void record_handler(void *context, size_t ring_number, const struct record *record,
                            const uint64_t *payload);

/* Hands over every record up to now, in order of time across all threads, and returns that time.
 * A record published before another was stamped always comes first. One that is stamped and not
 * yet published waits for a later drain. One consumer at a time. */
uint64_t rings_drain(record_handler *handle, void *context);

uint64_t rings_dropped(void);

#endif
