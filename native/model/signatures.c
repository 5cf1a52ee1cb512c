#include "model/signatures.h"

#include "base/hash.h"
#include "base/heap.h"

/* An id is exact as a double, which is how many readers of JSON hold numbers. */
enum { ID_BITS = 50, MAX_TABLE_BYTES = 512 << 10 };

struct signature *signature_obtain(struct signatures *table, const uint64_t *words, size_t count) {
    if (!count) return NULL;
    uint64_t id = hash_bytes(0, (const char *)words, count * sizeof *words) >> (64 - ID_BITS) | 1;
    struct signature *signature = map_get(&table->by_id, id);
    if (!signature) {
        size_t size = sizeof *signature + count * sizeof *words;
        if ((table->bytes += size) > MAX_TABLE_BYTES) {
            map_clear(&table->by_id, signature_release);
            table->bytes = size;
        }
        if (!(signature = map_obtain(&table->by_id, id, size))) return NULL;
        *signature = (struct signature){id, 1, (uint32_t)count};
        memcpy(signature->words, words, count * sizeof *words);
    }
    signature->references++;
    return signature;
}

void signature_release(void *signature_or_null) {
    struct signature *signature = signature_or_null;
    if (signature && !--signature->references) heap_free(signature);
}
