/* Threads record while another asks for totals, flushes and changes the file.
 * Usage: orderly|chaotic FILE... In chaos, any record may follow any other, as after drops. */
#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "fake_program.h"

enum { THREADS = 4, OPERATORS = 5000, CHAOTIC_RECORDS = 60000, FEW = 24 };

static _Atomic int working = THREADS;
static _Atomic uint64_t last_id;

static void *orderly(void *unused) {
    for (size_t i = 0; i < OPERATORS; i++)
        add_one(++last_id, text_intern("_plus_scalar"), text_intern("script.py:1"));
    working--;
    return unused;
}

static uint32_t below(uint64_t *seed, uint32_t limit) {
    return (uint32_t)(hash_word(++*seed) >> 20) % limit;
}

static void *chaotic(void *number) {
    static const uint8_t calls[] = {CAT_DISPATCH, CAT_BLOCKING, CAT_CUSTOM, CAT_LAYER, CAT_API};
    static const uint16_t flags[] = {0, 0, 0, FLAG_BULK, FLAG_SEGMENT, FLAG_MARKER};
    uint64_t seed = (uintptr_t)number << 32, payload[] = {0, 0, 2, 3, 4};
    for (size_t i = 0; i < CHAOTIC_RECORDS; i++) {
        char name[] = {(char)below(&seed, 256), '"', (char)below(&seed, 4)};
        struct record record = {.kind = (uint8_t)(1 + below(&seed, REC_FOREIGN)),
                                .category = calls[below(&seed, sizeof calls)],
                                .flags = flags[below(&seed, sizeof flags / sizeof *flags)],
                                .id = 1 + last_id - below(&seed, FEW) % (last_id + 1),
                                .value = below(&seed, FEW),
                                .name = mxp_intern(name, sizeof name)};
        record.origin = (struct origin){record.name, record.name, below(&seed, 2) * record.name,
                                        below(&seed, 3), 0};
        if (record.kind == REC_PUSH || record.kind == REC_TASK_BEGIN) record.id = ++last_id;
        if (record.kind == REC_PRIMITIVE) record.id = record.name;
        if (record.kind == REC_PUSH) record.count = record.value = 1;
        if (record.kind == REC_PUSH || record.kind == REC_NODE_BEGIN) record.words = 5;
        payload[0] = 1 + below(&seed, FEW);
        payload[1] = 1 + below(&seed, FEW);
        rings_emit(&record, payload);
    }
    working--;
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    static struct mxp_total rows[64];
    if (count < 3 || !mxp_start()) return 2;
    write_to(arguments[2]);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, *arguments[1] == 'o' ? orderly : chaotic, (void *)i);
    for (int file = 3; working || file < count; file++) {
        mxp_totals(TOTALS_SINCE_RESET, true, rows, 64);
        mxp_flush();
        if (file < count) write_to(arguments[file]);
    }
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return 0;
}
