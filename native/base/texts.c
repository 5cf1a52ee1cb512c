#include "base/texts.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/json.h"
#include "base/threads.h"
#include "messages.h"

enum {
    SLOTS = 2 * MAX_TEXTS,
    MAX_LENGTH = 64 * 1024,
    MAX_MESSAGES = 2048,
    MAX_MESSAGE_LENGTH = 1000
};
/* All kinds take from the shared quota first, and then each from its own reserve. */
enum {
    SHARED_TEXTS = 131072,
    SHARED_BYTES = 16 << 20,
    RESERVED_TEXTS = 8192,
    RESERVED_BYTES = 1 << 20
};
_Static_assert(SHARED_TEXTS + TEXT_KINDS * RESERVED_TEXTS < MAX_TEXTS, "every text has an id");

struct quota {
    _Atomic size_t texts, bytes;
};

static _Atomic(struct text *) texts[MAX_TEXTS];
static _Atomic uint32_t slots[SLOTS];
static _Atomic uint32_t next_id = LOST_TEXT + 1;
static struct quota shared, reserves[TEXT_KINDS];
static _Atomic uint64_t lost;

static struct text *make_text(const char *bytes, size_t length, uint64_t hash) {
    struct buffer json = {0};
    sigset_t signals = signals_block();
    json_string(&json, bytes, length);
    struct text *text = json.failed ? NULL : heap_take(sizeof *text + length + 1 + json.length);
    if (text) {
        text->hash = hash;
        text->length = (uint32_t)length;
        text->json_length = (uint32_t)json.length;
        memcpy(text->bytes, bytes, length);
        text->json = memcpy(text->bytes + length + 1, json.bytes, json.length);
    }
    buffer_free(&json);
    signals_restore(&signals);
    return text;
}

__attribute__((constructor)) static void make_fixed_texts(void) {
    static const char overflow[] = "(too many names)";
    texts[NO_TEXT] = make_text("", 0, 0);
    texts[LOST_TEXT] = make_text(overflow, sizeof overflow - 1, 0);
}

const struct text *text_get(uint32_t id) {
    const struct text *text =
        id < MAX_TEXTS ? atomic_load_explicit(&texts[id], memory_order_acquire) : NULL;
    return text ? text : texts[LOST_TEXT];
}

static uint32_t add_text(enum text_kind kind, const char *bytes, size_t length, uint64_t hash) {
    struct quota *quota = &shared;
    if (quota->texts >= SHARED_TEXTS || quota->bytes >= SHARED_BYTES) quota = &reserves[kind];
    if (quota == &shared || (quota->texts < RESERVED_TEXTS && quota->bytes < RESERVED_BYTES)) {
        uint32_t id = atomic_fetch_add(&next_id, 1);
        struct text *text = id < MAX_TEXTS ? make_text(bytes, length, hash) : NULL;
        if (text) {
            quota->texts++;
            quota->bytes += sizeof *text + length + text->json_length;
            atomic_store_explicit(&texts[id], text, memory_order_release);
            return id;
        }
    }
    if (lost++ == 0)
        warn_user("the program has used over %d distinct names, or 16 MB of them; more of that "
                  "kind appear as %s. Reuse the names of tasks and blocks",
                  SHARED_TEXTS, text_get(LOST_TEXT)->json);
    return LOST_TEXT;
}

uint64_t texts_lost(void) {
    return lost;
}

static uint32_t find(enum text_kind kind, const char *bytes, size_t length, bool may_add) {
    uint64_t hash = hash_bytes(0, bytes, length);
    uint32_t added = NO_TEXT;
    for (size_t index = hash % SLOTS;; index = (index + 1) % SLOTS) {
        uint32_t id = atomic_load_explicit(&slots[index], memory_order_acquire);
        if (id == NO_TEXT) {
            if (!may_add) return NO_TEXT;
            if (added == NO_TEXT) added = add_text(kind, bytes, length, hash);
            if (added == LOST_TEXT || atomic_compare_exchange_strong(&slots[index], &id, added))
                return added;
        }
        const struct text *text = text_get(id);
        if (text->hash == hash && text->length == length && !memcmp(text->bytes, bytes, length))
            return id;
    }
}

uint32_t mxp_intern(enum text_kind kind, const char *text, size_t length) {
    return length ? find(kind, text, length < MAX_LENGTH ? length : MAX_LENGTH, true) : NO_TEXT;
}

uint32_t text_intern_message(const char *message, size_t length) {
    static _Atomic uint32_t messages;
    if (!length) return text_fixed("(no message)");
    if (length > MAX_MESSAGE_LENGTH) length = MAX_MESSAGE_LENGTH;
    uint32_t id = find(TEXT_MESSAGE, message, length, false);
    if (id != NO_TEXT) return id;
    if (messages >= MAX_MESSAGES) return text_fixed("(too many distinct messages)");
    messages++;
    return find(TEXT_MESSAGE, message, length, true);
}

const char *mxp_text(uint32_t id) {
    return text_get(id)->bytes;
}

size_t mxp_text_length(uint32_t id) {
    return text_get(id)->length;
}

void mxp_describe_text(uint32_t id, const char *event, const char *args_json, uint32_t parent) {
    struct text *text = id > LOST_TEXT && id < MAX_TEXTS ? texts[id] : NULL;
    struct text_note *note =
        text && !text->note ? malloc(sizeof *note + strlen(args_json) + 1) : NULL;
    if (!note) return;
    *note = (struct text_note){parent, text_fixed(event)};
    strcpy(note->args_json, args_json);
    const struct text_note *none = NULL;
    if (!atomic_compare_exchange_strong(&text->note, &none, note)) free(note);
}
