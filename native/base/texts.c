#include "base/texts.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/threads.h"

enum { MAX_LENGTH = 64 * 1024, MAX_MESSAGE_LENGTH = 1000, MESSAGE_ROOM = 512 << 10 };
/* A short text pays for its id too, so that the ids last and their slots stay a third free. */
enum { LEAST_ROOM = 88, ALL_ROOM = SHARED_ROOM + TEXT_KINDS * RESERVED_ROOM };
/* A source line also pays for its row of held memory. */
enum { LEAST_ROOM_OF_LINE = LEAST_ROOM + 128 };
_Static_assert(ALL_ROOM / LEAST_ROOM < MAX_TEXTS * 2 / 3 + 1024, "every text has an id");

/* Not on the heap, since a forked child needs them. What is never used takes no memory. */
static _Alignas(uint64_t) char arena[2 * ALL_ROOM];
static _Atomic size_t arena_used;
static _Atomic uint32_t offsets[MAX_TEXTS], slots[MAX_TEXTS];
static _Atomic uint32_t next_id;

static void *take(enum text_kind kind, size_t size, size_t least_room) {
    size = (size + sizeof(uint64_t) - 1) & -sizeof(uint64_t);
    if (!room_take(kind, later(size, least_room))) return NULL;
    size_t offset = atomic_fetch_add(&arena_used, size);
    return offset + size <= sizeof arena ? arena + offset : NULL;
}

/* NO_TEXT where there is no room. */
static uint32_t add_text(enum text_kind kind, const char *bytes, size_t length, uint64_t hash) {
    struct buffer json = {0};
    sigset_t signals = signals_block();
    json_string(&json, bytes, length);
    size_t escaped = json.length == length + 2 ? 0 : json.length;
    size_t least_room = kind == TEXT_SOURCE ? LEAST_ROOM_OF_LINE : LEAST_ROOM;
    struct text *text =
        json.failed ? NULL : take(kind, sizeof *text + length + 1 + escaped, least_room);
    uint32_t id = text ? next_id++ : NO_TEXT;
    if (text && id < MAX_TEXTS) {
        text->hash = hash;
        text->length = (uint32_t)length;
        text->json_length = (uint32_t)json.length;
        memcpy(text->bytes, bytes, length);
        memcpy(text->bytes + length + 1, json.bytes, escaped);
        atomic_store_explicit(&offsets[id], (uint32_t)((char *)text - arena), memory_order_release);
    }
    buffer_free(&json);
    signals_restore(&signals);
    return id < MAX_TEXTS ? id : NO_TEXT;
}

__attribute__((constructor(102))) static void make_fixed_texts(void) {
    static const char overflow[] = "(too many names)";
    add_text(TEXT_FIXED, "", 0, 0);                         /* NO_TEXT */
    add_text(TEXT_FIXED, overflow, sizeof overflow - 1, 0); /* LOST_TEXT */
}

static struct text *text_at(uint32_t id) {
    uint32_t offset = id < MAX_TEXTS ? atomic_load_explicit(&offsets[id], memory_order_acquire) : 0;
    return (struct text *)(arena + (offset || id == NO_TEXT ? offset : offsets[LOST_TEXT]));
}

const struct text *text_get(uint32_t id) {
    return text_at(id);
}

static uint32_t find(enum text_kind kind, const char *bytes, size_t length, bool may_add) {
    if (!length) return NO_TEXT;
    if (length > MAX_LENGTH) length = MAX_LENGTH;
    uint64_t hash = hash_bytes(0, bytes, length);
    uint32_t added = NO_TEXT;
    for (size_t index = hash % MAX_TEXTS;; index = (index + 1) % MAX_TEXTS) {
        uint32_t id = atomic_load_explicit(&slots[index], memory_order_acquire);
        if (id == NO_TEXT) {
            if (may_add && added == NO_TEXT) added = add_text(kind, bytes, length, hash);
            if (added == NO_TEXT || atomic_compare_exchange_strong(&slots[index], &id, added))
                return added;
        }
        const struct text *text = text_at(id);
        if (text->hash == hash && text->length == length && !memcmp(text->bytes, bytes, length))
            return id;
    }
}

uint32_t mxp_find_text(const char *text, size_t length) {
    return find(TEXT_FIXED, text, length, false);
}

uint32_t text_try_intern(enum text_kind kind, const char *text, size_t length) {
    return find(kind, text, length, true);
}

uint32_t mxp_intern(enum text_kind kind, const char *text, size_t length) {
    uint32_t id = find(kind, text, length, true);
    return id || !length ? id : room_lose_name();
}

size_t text_without_numbers(char *copy, const char *text, size_t length) {
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        char next = text[i] >= '0' && text[i] <= '9' ? '*' : text[i];
        if (next != '*' || !kept || copy[kept - 1] != '*') copy[kept++] = next;
    }
    return kept;
}

static uint32_t find_message(const char *message, size_t length, size_t limit) {
    static _Atomic size_t used;
    uint32_t id = mxp_find_text(message, length);
    if (id || used >= limit) return id;
    used += later(sizeof(struct text) + length, LEAST_ROOM);
    return text_try_intern(TEXT_MESSAGE, message, length);
}

/* A server's errors mostly differ in their numbers. So the error that ends it still finds room. */
uint32_t text_intern_message(const char *message, size_t length) {
    if (!length) return text_fixed("(no message)");
    if (length > MAX_MESSAGE_LENGTH) length = MAX_MESSAGE_LENGTH;
    char general[MAX_MESSAGE_LENGTH];
    uint32_t id = find_message(message, length, MESSAGE_ROOM / 2);
    if (!id)
        id = find_message(general, text_without_numbers(general, message, length), MESSAGE_ROOM);
    return id ? id : text_fixed("(too many distinct messages)");
}

const char *mxp_text(uint32_t id) {
    return text_get(id)->bytes;
}

size_t mxp_text_length(uint32_t id) {
    return text_get(id)->length;
}

void mxp_describe_text(enum text_kind kind, uint32_t id, const char *others_json, uint32_t parent) {
    struct text *text = text_at(id);
    bool is_layer = kind == TEXT_LAYER;
    struct text_note *note =
        text->hash && !text->note ? take(kind, sizeof *note + strlen(others_json) + 1, 0) : NULL;
    if (!note) return;
    *note = (struct text_note){id, parent, text_fixed(is_layer ? "mxprof_layer" : "mxprof_line"),
                               text_fixed(is_layer ? "layer" : "src")};
    strcpy(note->others_json, others_json);
    const struct text_note *none = NULL;
    atomic_compare_exchange_strong(&text->note, &none, note);
}

void text_add_note_json(struct buffer *out, const struct text_note *note) {
    buffer_add_text(out, "{");
    text_add_json(out, note->key);
    buffer_add_text(out, ":");
    text_add_json(out, note->text);
    buffer_add_text(out, ",");
    buffer_add_text(out, note->others_json + 1);
}
