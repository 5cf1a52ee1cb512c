#include "record/rings.h"

#include <pthread.h>
#include <sys/mman.h>

#include "base/thread_local.h"
#include "messages.h"

/* How long a producer waits for room before it drops. The consumer does no I/O. */
#define TIMEOUT (500 * MILLISECOND)

/* The first rings keep their memory. The others give each page back once it is read, so that a
 * program with hundreds of threads pays a page for each, and not a ring. */
enum { KEPT_RINGS = 8 };
enum { RING_BYTES = RING_RECORDS * sizeof(struct record) };

struct slot {
    struct ring ring;
    atomic_bool taken;
    /* The consumer's: the next record to read, and that when it last cleared the whole ring. */
    uint64_t position, cleared_at;
};

static struct slot slots[MAX_RINGS];
static _Atomic size_t slots_used;
static _Atomic uint64_t dropped;
static atomic_bool is_open;
static pthread_key_t slot_key;
struct wakeup rings_wakeup;

static _Thread_local struct producer {
    struct ring *ring;
    uint64_t woke_at;
    bool gave_up;
} this_producer;

/* Unread records stay in the ring, ahead of the next owner's. */
static void release_slot(void *slot) {
    this_producer = (struct producer){0};
    atomic_store_explicit(&((struct slot *)slot)->taken, false, memory_order_release);
}

__attribute__((constructor)) static void make_slot_key(void) {
    pthread_key_create(&slot_key, release_slot);
}

static inline bool try_push(struct producer *producer, const struct record *record,
                            const uint64_t *payload) {
    if (!ring_push(producer->ring, record, payload)) return false;
    uint64_t head = atomic_load_explicit(&producer->ring->head, memory_order_relaxed);
    if (head - producer->woke_at >= RING_RECORDS / 2) {
        producer->woke_at = head;
        wakeup_send(&rings_wakeup);
    }
    return true;
}

static bool push(struct producer *producer, const struct record *record, const uint64_t *payload) {
    uint64_t deadline = 0;
    while (!try_push(producer, record, payload)) {
        int saved_errno = errno;
        uint64_t now = clock_now();
        if (!deadline) deadline = now + TIMEOUT;
        if (producer->gave_up || now > deadline) {
            producer->gave_up = true;
            return false;
        }
        wakeup_send(&rings_wakeup);
        clock_sleep(50 * MICROSECOND);
        errno = saved_errno;
    }
    producer->gave_up = false;
    return true;
}

static struct ring *ring_of(struct slot *slot, size_t number) {
    struct ring *ring = &slot->ring;
    size_t used = slots_used; /* first, or a child could inherit a ring that it never reads */
    while (used <= number && !atomic_compare_exchange_weak(&slots_used, &used, number + 1)) {
    }
    if (ring->records) return ring;
    void *pages =
        mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    madvise(pages, RING_BYTES, MADV_NOHUGEPAGE);
    ring->records = pages;
    return ring;
}

static bool take_slot(struct producer *producer) {
    for (size_t number = 0; number < MAX_RINGS; number++) {
        struct slot *slot = &slots[number];
        if (atomic_load_explicit(&slot->taken, memory_order_relaxed) ||
            atomic_exchange_explicit(&slot->taken, true, memory_order_acquire))
            continue;
        producer->ring = ring_of(slot, number);
        struct record hello = {
            .time = clock_now(), .kind = REC_THREAD, .id = (uint64_t)syscall(SYS_gettid)};
        if (producer->ring && push(producer, &hello, NULL)) {
            pthread_setspecific(slot_key, slot);
            return true;
        }
        producer->ring = NULL;
        atomic_store_explicit(&slot->taken, false, memory_order_release);
        break;
    }
    return false;
}

/* For a thread's first record, and for a ring that is full or has been. */
__attribute__((cold, noinline)) static void emit_slowly(struct record *record,
                                                        const uint64_t *payload) {
    struct producer *producer = &this_producer;
    if (producer->ring || take_slot(producer)) {
        record->time = clock_now();
        if ((!producer->gave_up ||
             push(producer, &(struct record){.time = record->time, .kind = REC_GAP}, NULL)) &&
            push(producer, record, payload))
            return;
    }
    if (atomic_fetch_add_explicit(&dropped, 1, memory_order_relaxed) == 0)
        warn_user("events are being dropped, and counted: the writer is starved of CPU, or more "
                  "than %d threads use MXNet at once. Record less with MXPROF_STEPS",
                  MAX_RINGS);
}

void rings_emit(struct record *record, const uint64_t *payload) {
    if (!atomic_load_explicit(&is_open, memory_order_relaxed)) return;
    struct producer *producer = ADDRESS_OF_LOCAL(this_producer);
    record->time = clock_now();
    if (!producer->ring || producer->gave_up || !try_push(producer, record, payload))
        emit_slowly(record, payload);
}

struct reader {
    struct slot *slot;
    uint64_t end, next_time;
};

static bool has_record_by(struct reader *reader, uint64_t horizon) {
    const struct slot *slot = reader->slot;
    if (slot->position == reader->end) return false;
    reader->next_time = ring_at(&slot->ring, slot->position)->time;
    return reader->next_time <= horizon;
}

static void clear_pages(const struct ring *ring, size_t first, size_t records) {
    if (records) madvise(ring->records + first, records * sizeof *ring->records, MADV_DONTNEED);
}

/* A page is cleared before the producer may have it again. Each call costs the program's threads an
 * interrupt, so pages go in batches. */
static void give_room_back(struct slot *slot, bool is_last_record) {
    struct ring *ring = &slot->ring;
    uint64_t until = slot->position;
    if (slot - slots >= KEPT_RINGS) {
        uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_relaxed);
        until -= until % ((size_t)getpagesize() / sizeof(struct record));
        if (!is_last_record && until - tail < RING_RECORDS / 4) return;
        size_t before_end = earlier(until - tail, RING_RECORDS - tail % RING_RECORDS);
        clear_pages(ring, tail % RING_RECORDS, before_end);
        clear_pages(ring, 0, until - tail - before_end);
    }
    atomic_store_explicit(&ring->tail, until, memory_order_release);
}

/* The last page of a thread that has ended. */
static void clear_if_free(struct slot *slot) {
    if (slot - slots < KEPT_RINGS || slot->cleared_at == slot->position ||
        atomic_load_explicit(&slot->taken, memory_order_relaxed) ||
        atomic_exchange_explicit(&slot->taken, true, memory_order_acquire))
        return;
    if (slot->position == slot->ring.head) {
        clear_pages(&slot->ring, 0, RING_RECORDS);
        slot->cleared_at = slot->position;
    }
    atomic_store_explicit(&slot->taken, false, memory_order_release);
}

uint64_t rings_drain(record_handler *handle, void *context) {
    static struct reader readers[MAX_RINGS];
    static uint64_t payload[MAX_PAYLOAD_WORDS];
    /* The horizon comes first: whatever caused a record up to it is published by then. */
    uint64_t horizon = clock_now();
    size_t active = 0, used = slots_used;
    for (size_t number = 0; number < used; number++) {
        struct slot *slot = &slots[number];
        readers[active] =
            (struct reader){slot, atomic_load_explicit(&slot->ring.head, memory_order_acquire), 0};
        if (has_record_by(&readers[active], horizon))
            active++;
        else
            clear_if_free(slot);
    }
    while (active) {
        struct reader *first = readers;
        for (size_t i = 1; i < active; i++)
            if (readers[i].next_time < first->next_time) first = &readers[i];
        struct slot *slot = first->slot;
        const struct record *record = ring_at(&slot->ring, slot->position);
        slot->position = ring_read_payload(&slot->ring, slot->position, payload);
        handle(context, (size_t)(slot - slots), record, payload);
        bool has_more = has_record_by(first, horizon);
        give_room_back(slot, !has_more);
        if (!has_more) *first = readers[--active];
    }
    return horizon;
}

uint64_t rings_dropped(void) {
    return atomic_load_explicit(&dropped, memory_order_relaxed);
}

void rings_open(void) {
    is_open = true;
}

/* The parent writes what its threads had queued. */
void rings_reset_in_child(void) {
    is_open = false;
    dropped = 0;
    for (size_t number = 0; number < MAX_RINGS && (number < slots_used || slots[number].taken);
         number++) {
        struct record *records = slots[number].ring.records;
        if (records) clear_pages(&slots[number].ring, 0, RING_RECORDS);
        slots[number] = (struct slot){.ring.records = records};
    }
    this_producer = (struct producer){0};
    pthread_setspecific(slot_key, NULL);
}
