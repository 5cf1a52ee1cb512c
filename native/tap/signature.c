#include "tap/signature.h"

#include <stdlib.h>

#include "base/hash.h"

enum { NAME_SLOTS = 256, MAX_VALUE_LENGTH = 100, MAX_ATTRIBUTES = 256 };

/* Hashes of the attributes to record. They are set before the hooks go in. */
static uint64_t wanted_names[NAME_SLOTS];

static uint64_t *slot_of(uint64_t hash) {
    size_t index = hash % NAME_SLOTS;
    while (wanted_names[index] && wanted_names[index] != hash) index = (index + 1) % NAME_SLOTS;
    return &wanted_names[index];
}

void mxp_record_attribute(const char *name) {
    static size_t count;
    uint64_t hash = hash_bytes(0, name, strlen(name));
    if (count++ < NAME_SLOTS / 2) *slot_of(hash) = hash;
}

struct writer {
    uint64_t *words;
    size_t count;
    bool has_sparse;
};

static bool add_array(struct writer *out, const struct mx_ndarray *array, int32_t request) {
    size_t dimensions = array->dimensions > 0 ? (size_t)array->dimensions : 0;
    if (out->count + 1 + dimensions > MAX_SIGNATURE_WORDS) return false;
    const struct mx_ndarray_rest *rest =
        (void *)(array->inline_shape + mxnet_layout.inline_dimensions);
    union signature_word word = {0};
    word.array.dimensions = array->dimensions;
    word.array.dtype = (int8_t)rest->dtype;
    word.array.stype = (int8_t)rest->stype;
    word.array.request = (int8_t)(request == REQUEST_IN_PLACE ? REQUEST_WRITE : request);
    out->has_sparse |= rest->stype > STYPE_DEFAULT && request != REQUEST_NONE;
    out->words[out->count++] = word.bits;
    const int64_t *shape =
        dimensions <= mxnet_layout.inline_dimensions ? array->inline_shape : rest->heap_shape;
    for (size_t i = 0; i < dimensions; i++) out->words[out->count++] = (uint64_t)shape[i];
    return true;
}

/* `requests` is NULL for inputs. */
static bool add_arrays(struct writer *out, const struct node *node, const struct mx_vector *arrays,
                       const struct mx_requests *requests, uint16_t *count) {
    const char *next = (const char *)arrays->begin, *end = (const char *)arrays->end;
    size_t size = node->has_pointers ? sizeof(void *) : mxnet_layout.ndarray_size;
    for (; next < end; next += size, ++*count) {
        if ((size_t)(end - next) < size) return false;
        const struct mx_ndarray *array = node->has_pointers ? *(void *const *)next : next;
        bool has_request = requests && *count < requests->end - requests->begin;
        if (!array || !add_array(out, array, has_request ? requests->begin[*count] : REQUEST_WRITE))
            return false;
    }
    return true;
}

static bool add_attributes(struct writer *out, const struct mx_node_attrs *attrs) {
    /* A CustomOp's attributes are the user's own arguments, whatever their names. */
    if (!attrs || strstr(attrs->op->name, "Custom")) return true;
    size_t string_size = mx_string_size(attrs->op), length = 0;
    size_t room = (MAX_SIGNATURE_WORDS - out->count) * sizeof *out->words;
    char *text = (char *)(out->words + out->count);
    const struct mx_dictionary *dictionary = (void *)((char *)&attrs->name + string_size);
    const struct mx_entry *entry = dictionary->count <= MAX_ATTRIBUTES ? dictionary->first : NULL;
    for (; entry; entry = entry->next) {
        size_t key_length = strlen(entry->key);
        if (!*slot_of(hash_bytes(0, entry->key, key_length))) continue;
        const char *value = *(const char **)((char *)&entry->key + string_size);
        size_t value_length = strnlen(value, MAX_VALUE_LENGTH + 1);
        if (value_length > MAX_VALUE_LENGTH || length + key_length + value_length + 2 > room)
            return false;
        memcpy(text + length, entry->key, key_length + 1);
        memcpy(text + (length += key_length + 1), value, value_length + 1);
        length += value_length + 1;
    }
    while (length % sizeof *out->words) text[length++] = '\0';
    out->count += length / sizeof *out->words;
    return true;
}

struct kept_attributes {
    size_t count;
    uint64_t words[];
};

static bool add_kept_attributes(struct writer *out, const struct node *node) {
    struct kept_attributes *kept = node->kept ? *node->kept : NULL;
    uint64_t *words = out->words + out->count;
    if (kept && out->count + kept->count <= MAX_SIGNATURE_WORDS) {
        memcpy(words, kept->words, kept->count * sizeof *words);
        out->count += kept->count;
        return true;
    }
    if (kept || !add_attributes(out, node->attrs)) return false;
    size_t count = (size_t)(out->words + out->count - words);
    if (!node->kept || !(kept = malloc(sizeof *kept + count * sizeof *words))) return true;
    kept->count = count;
    memcpy(kept->words, words, count * sizeof *words);
    *node->kept = kept;
    return true;
}

size_t signature_write(const struct node *node, uint64_t words[static MAX_SIGNATURE_WORDS]) {
    struct writer out = {words, 1, false};
    struct signature_head head = {0};
    if (!add_arrays(&out, node, node->inputs, NULL, &head.inputs)) return 0;
    size_t input_words = out.count;
    head.is_cut = !add_arrays(&out, node, node->outputs, node->requests, &head.outputs);
    head.array_words = (uint16_t)out.count;
    if (head.is_cut || !add_kept_attributes(&out, node)) {
        out.count = input_words;
        head = (struct signature_head){head.inputs, 0, (uint16_t)input_words, .is_cut = true};
    }
    head.is_made_dense = out.has_sparse && !node->takes_sparse;
    words[0] = (union signature_word){.head = head}.bits;
    return out.count;
}
