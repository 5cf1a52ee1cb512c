#include "base/layer_names.h"

#include "base/texts.h"

/* With less room left than this: new models get no names of their own, then new names lose their
 * numbers, and at last a new layer is part of its parent. */
enum { ROOM_FOR_MODELS = 1024 << 10, ROOM_FOR_NUMBERS = 512 << 10, ROOM_FOR_CHILDREN = 256 << 10 };
enum { MAX_GENERAL_LENGTH = 1024 };

static atomic_bool is_shared;
static _Atomic uint32_t owners[MAX_TEXTS];

bool mxp_has_room_for_models(void) {
    return room_left(TEXT_LAYER) >= ROOM_FOR_MODELS;
}

void mxp_note_shared_layers(void) {
    is_shared = true;
}

bool layers_are_shared(void) {
    return is_shared;
}

/* The length of the path's part up to its last slash. */
static size_t length_of_parent(const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length);
    return slash ? (size_t)(slash - path) : 0;
}

/* Not inlined, or each look-up would take its room on the stack. */
__attribute__((noinline)) static uint32_t general_layer(const char *path, size_t length) {
    char general[MAX_GENERAL_LENGTH];
    size_t parent = length_of_parent(path, length);
    uint32_t id = NO_TEXT;
    is_shared = true;
    if (length <= sizeof general) {
        memcpy(general, path, length);
        char *name = general + parent, *copy_number = memchr(name, '#', length - parent);
        if (copy_number) *copy_number = '*', length = (size_t)(copy_number + 1 - general);
        length = parent + text_without_numbers(name, name, length - parent);
        id = parent && room_left(TEXT_LAYER) < ROOM_FOR_CHILDREN
                 ? mxp_find_text(general, length)
                 : text_try_intern(TEXT_LAYER, general, length);
    }
    for (; !id && parent; parent = length_of_parent(path, parent)) id = mxp_find_text(path, parent);
    return id ? id : room_lose_name();
}

uint32_t mxp_layer(const char *path, size_t length) {
    uint32_t id = mxp_find_text(path, length);
    if (id || !length) return id;
    return room_left(TEXT_LAYER) >= ROOM_FOR_NUMBERS ? mxp_intern(TEXT_LAYER, path, length)
                                                     : general_layer(path, length);
}

uint32_t mxp_claim_layer(uint32_t layer, uint32_t owner) {
    uint32_t earlier_owner = 0;
    if (layer <= LOST_TEXT || layer >= MAX_TEXTS) return owner;
    return atomic_compare_exchange_strong(&owners[layer], &earlier_owner, owner) ? owner
                                                                                 : earlier_owner;
}
