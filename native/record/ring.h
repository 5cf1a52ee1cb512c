/* A lock-free queue of records with one producer and one consumer.
 *
 * `head` and `tail` count records for ever. The producer publishes a record and its payload with
 * one release store of `head`; the consumer gives their room back with one of `tail`. */
#ifndef MXPROF_RING_H
#define MXPROF_RING_H

#include <stdatomic.h>
#include <string.h>

#include "record/record.h"

enum { RING_RECORDS = 4096 };

struct ring {
    _Alignas(64) _Atomic uint64_t head;
    uint64_t known_tail; /* the producer's copy, which spares it the consumer's cache line */
    _Alignas(64) _Atomic uint64_t tail;
    _Alignas(64) struct record *records; /* apart, so that all their pages can be given back */
};

static inline size_t records_for(size_t words) {
    return 1 + (words + RECORD_WORDS - 1) / RECORD_WORDS;
}

/* False where there is no room. */
static inline bool ring_push(struct ring *ring, const struct record *record,
                             const uint64_t *payload) {
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
    uint64_t end = head + records_for(record->words);
    if (end - ring->known_tail > RING_RECORDS) {
        ring->known_tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
        if (end - ring->known_tail > RING_RECORDS) return false;
    }
    ring->records[head++ % RING_RECORDS] = *record;
    if (payload) {
        size_t room = (RING_RECORDS - head % RING_RECORDS) * RECORD_WORDS;
        size_t words = record->words, rest = words > room ? words - room : 0;
        memcpy(&ring->records[head % RING_RECORDS], payload, (words - rest) * sizeof *payload);
        if (rest) memcpy(ring->records, payload + room, rest * sizeof *payload);
    }
    atomic_store_explicit(&ring->head, end, memory_order_release);
    return true;
}

static inline const struct record *ring_at(const struct ring *ring, uint64_t position) {
    return &ring->records[position % RING_RECORDS];
}

_Static_assert(MAX_PAYLOAD_WORDS % RECORD_WORDS == 0, "a payload is read in whole records");

/* Copies out the payload of the record at `position`, and returns the next record's position. */
static inline uint64_t ring_read_payload(const struct ring *ring, uint64_t position,
                                         uint64_t *payload) {
    const struct record *record = ring_at(ring, position++);
    for (size_t done = 0; done < record->words; done += RECORD_WORDS)
        memcpy(payload + done, ring_at(ring, position++), sizeof *record);
    return position;
}

#endif
