#include "base/texts.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/json.h"
#include "base/threads.h"
#include "warn.h"

enum {
    SLOTS = 2 * MAX_TEXTS,
    MAX_LENGTH = 64 * 1024,
    MAX_BYTES = 16 * 1024 * 1024,
    MAX_MESSAGES = 2048,
    MAX_MESSAGE_LENGTH = 1000,
    EMPTY = 0,
    OVERFLOW = 1,
};

static _Atomic(struct text *) texts[MAX_TEXTS];
static _Atomic uint32_t slots[SLOTS];
static _Atomic uint32_t next_id = OVERFLOW + 1;
static _Atomic size_t bytes_used;

static struct text *make_text(const char *bytes, size_t length, uint64_t hash) {
    struct buffer json = {0};
    sigset_t signals = signals_block();
    json_string(&json, bytes, length);
    size_t size = sizeof(struct text) + length + 1 + json.length;
    struct text *text = json.failed ? NULL : heap_take(size);
    if (text) {
        text->hash = hash;
        text->length = (uint32_t)length;
        text->json_length = (uint32_t)json.length;
        memcpy(text->bytes, bytes, length);
        text->json = memcpy(text->bytes + length + 1, json.bytes, json.length);
        atomic_fetch_add_explicit(&bytes_used, size, memory_order_relaxed);
    }
    buffer_free(&json);
    signals_restore(&signals);
    return text;
}

__attribute__((constructor)) static void make_fixed_texts(void) {
    static const char overflow[] = "(too many names)";
    texts[EMPTY] = make_text("", 0, 0);
    texts[OVERFLOW] = make_text(overflow, sizeof overflow - 1, 0);
}

const struct text *text_get(uint32_t id) {
    const struct text *text =
        id < MAX_TEXTS ? atomic_load_explicit(&texts[id], memory_order_acquire) : NULL;
    return text ? text : texts[OVERFLOW];
}

static uint32_t add_text(const char *bytes, size_t length, uint64_t hash) {
    static atomic_bool warned;
    if (next_id < MAX_TEXTS && bytes_used < MAX_BYTES) {
        uint32_t id = atomic_fetch_add(&next_id, 1);
        struct text *text = id < MAX_TEXTS ? make_text(bytes, length, hash) : NULL;
        if (text) {
            atomic_store_explicit(&texts[id], text, memory_order_release);
            return id;
        }
    }
    if (!atomic_exchange(&warned, true))
        warn_user("the program has used %d distinct names, or 16 MB of them; new ones appear as "
                  "%s. Reuse the names of tasks and blocks",
                  MAX_TEXTS, text_get(OVERFLOW)->json);
    return OVERFLOW;
}

static uint32_t find(const char *bytes, size_t length, bool may_add) {
    uint64_t hash = hash_bytes(0, bytes, length);
    uint32_t added = EMPTY;
    for (size_t index = hash % SLOTS;; index = (index + 1) % SLOTS) {
        uint32_t id = atomic_load_explicit(&slots[index], memory_order_acquire);
        if (id == EMPTY) {
            if (!may_add) return EMPTY;
            if (added == EMPTY) added = add_text(bytes, length, hash);
            if (added == OVERFLOW || atomic_compare_exchange_strong(&slots[index], &id, added))
                return added;
        }
        const struct text *text = text_get(id);
        if (text->hash == hash && text->length == length && !memcmp(text->bytes, bytes, length))
            return id;
    }
}

uint32_t mxp_intern(const char *text, size_t length) {
    return length ? find(text, length < MAX_LENGTH ? length : MAX_LENGTH, true) : EMPTY;
}

uint32_t text_intern_message(const char *message, size_t length) {
    static _Atomic uint32_t messages;
    if (!length) return text_intern("(no message)");
    if (length > MAX_MESSAGE_LENGTH) length = MAX_MESSAGE_LENGTH;
    uint32_t id = find(message, length, false);
    if (id != EMPTY) return id;
    if (messages >= MAX_MESSAGES) return text_intern("(too many distinct messages)");
    messages++;
    return find(message, length, true);
}

const char *mxp_text(uint32_t id) {
    return text_get(id)->bytes;
}

size_t mxp_text_length(uint32_t id) {
    return text_get(id)->length;
}

void mxp_describe_src(uint32_t src, const char *args_json) {
    struct text *text = src > OVERFLOW && src < MAX_TEXTS ? texts[src] : NULL;
    if (!text || text->note) return;
    const char *none = NULL;
    char *copy = strdup(args_json);
    if (!atomic_compare_exchange_strong(&text->note, &none, copy)) free(copy);
}
