/* Waves of short-lived producers against one consumer. Every record must arrive once, whole, and
 * in its thread's order; and one that was caused by another must arrive after it. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "record/rings.h"

/* More threads than there are rings that keep their pages. */
enum { WAVES = 6, THREADS = 12, RECORDS = 10000, PRODUCERS = WAVES * THREADS };

static uint64_t received[PRODUCERS];
static _Atomic uint64_t published[PRODUCERS];
static atomic_bool is_over;

/* A clock that moves only when it is read, so that no producer's patience ends on a slow machine.
 */
static _Atomic uint64_t tick = 1;

int clock_gettime(clockid_t clock, struct timespec *now) {
    static _Atomic uint64_t time;
    (void)clock;
    uint64_t step = atomic_load_explicit(&tick, memory_order_relaxed);
    *now = clock_duration(atomic_fetch_add_explicit(&time, step, memory_order_relaxed));
    return 0;
}

static uint16_t words_in(uint64_t number) {
    return number % 997 == 0 ? MAX_PAYLOAD_WORDS : number % 23;
}

static void *produce(void *argument) {
    uint32_t me = (uint32_t)(uintptr_t)argument, neighbour = me ^ 1;
    uint64_t payload[MAX_PAYLOAD_WORDS];
    for (uint64_t number = 0; number < RECORDS; number++) {
        for (size_t i = 0; i < words_in(number); i++) payload[i] = number * i + me;
        struct record record = {
            .kind = REC_PUSH, .words = words_in(number), .id = number, .name = me};
        record.value = published[neighbour];
        rings_emit(&record, payload);
        published[me] = number + 1;
    }
    return NULL;
}

static void check(void *context, size_t ring, const struct record *record,
                  const uint64_t *payload) {
    (void)context;
    assert(ring < THREADS && "the rings of ended threads are used again");
    if (record->kind == REC_THREAD) return;
    assert(record->id == received[record->name]++);
    assert(record->value <= received[record->name ^ 1]);
    assert(record->words == words_in(record->id));
    for (size_t i = 0; i < record->words; i++) assert(payload[i] == record->id * i + record->name);
}

static void *consume(void *unused) {
    while (!is_over) {
        wakeup_wait(&rings_wakeup, MILLISECOND);
        rings_drain(check, unused);
    }
    rings_drain(check, unused);
    return NULL;
}

static void *flood(void *unused) {
    for (size_t i = 0; i < 2 * RING_RECORDS; i++)
        rings_emit(&(struct record){.kind = REC_MARKER}, NULL);
    return unused;
}

static uint64_t gaps;

static void count(void *total, size_t ring, const struct record *record, const uint64_t *payload) {
    (void)ring, (void)payload;
    gaps += record->kind == REC_GAP;
    *(uint64_t *)total += record->kind == REC_MARKER;
}

int main(void) {
    pthread_t consumer, producers[THREADS];
    rings_open();
    pthread_create(&consumer, NULL, consume, NULL);
    for (uintptr_t wave = 0; wave < WAVES; wave++) {
        for (size_t i = 0; i < THREADS; i++)
            pthread_create(&producers[i], NULL, produce, (void *)(wave * THREADS + i));
        for (size_t i = 0; i < THREADS; i++) pthread_join(producers[i], NULL);
    }
    is_over = true;
    pthread_join(consumer, NULL);
    for (size_t i = 0; i < PRODUCERS; i++) assert(received[i] == RECORDS);
    assert(rings_dropped() == 0);

    /* With no consumer, a producer waits once, and then drops and counts. */
    uint64_t kept = 0;
    tick = MILLISECOND;
    pthread_create(producers, NULL, flood, NULL);
    pthread_join(producers[0], NULL);
    rings_drain(count, &kept);
    assert(rings_dropped() > 0 && kept + rings_dropped() == 2 * RING_RECORDS);

    /* Its next record says that there was a gap. */
    for (size_t i = 0; i < 2 * RING_RECORDS; i++) {
        if (i == 2 * RING_RECORDS - 1) rings_drain(count, &kept);
        rings_emit(&(struct record){.kind = REC_MARKER}, NULL);
    }
    assert(gaps == 0);
    rings_drain(count, &kept);
    assert(gaps == 1);
    printf("%d records\n", PRODUCERS * RECORDS);
    return 0;
}
