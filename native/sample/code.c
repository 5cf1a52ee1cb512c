#include "sample/code.h"

#include "base/hash.h"
#include "base/heap.h"
#include "base/map.h"
#include "sample/line_tables.h"
#include "sample/peek.h"
#include "stacks/layout.h"
#include "stacks/paths.h"

/* These are the same in every Python that has a layout. */
enum { OBJECT_REFERENCES = 0, OBJECT_TYPE = 8, OBJECT_LENGTH = 16, BYTES_DATA = 32 };
enum { STRING_STATE = 32, ASCII_DATA = 48, UNICODE_DATA = 72 };
enum { STRING_WIDTH_SHIFT = 2, STRING_IS_COMPACT = 32, STRING_IS_ASCII = 64 };

enum { CO_OPTIMIZED = 1 }; /* a function has this flag */

enum { MAX_HEADER_SIZE = 256, MAX_CHARACTERS = MAX_PATH_SIZE / 4 - 1 };
enum { MAX_TABLE_SIZE = 1 << 20, MAX_KEPT_BYTES = 512 << 10 };

static struct codes {
    struct map by_address;
    size_t bytes;
    uint64_t round;
} codes;

void codes_begin(void) {
    codes = (struct codes){0};
}

void codes_next_round(void) {
    codes.round++;
    if (codes.bytes < MAX_KEPT_BYTES) return;
    map_clear(&codes.by_address, heap_free);
    codes.bytes = 0;
}

/* A free slot of Python's allocator has a pointer where the count of references was. */
static bool is_live(const uint8_t *object, uintptr_t type) {
    return word_at(object, OBJECT_TYPE) == type &&
           word_at(object, OBJECT_REFERENCES) - 1 < UINT32_MAX;
}

/* As UTF-8, but that Python's surrogates for a file name's bad bytes become those bytes again. */
static char *add_character(char *text, uint32_t character) {
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        *text++ = (char)character;
        return text;
    }
    int continuations = 1 + (character >= 0x800) + (character >= 0x10000);
    *text++ = (char)(0xff80u >> continuations | character >> 6 * continuations);
    while (continuations--) *text++ = (char)(0x80 | (character >> 6 * continuations & 63));
    return text;
}

/* An instance of a subclass of str keeps its characters elsewhere, and is "?". */
static bool read_string(uintptr_t address, char text[static MAX_PATH_SIZE]) {
    uint8_t header[ASCII_DATA], data[4 * MAX_CHARACTERS];
    if (!peek(header, address, sizeof header)) return false;
    if (!is_live(header, python_layout->string_type)) return strcpy(text, "?");
    size_t state = header[STRING_STATE], width = state >> STRING_WIDTH_SHIFT & 7;
    size_t length = word_at(header, OBJECT_LENGTH);
    if (length > MAX_CHARACTERS) length = MAX_CHARACTERS;
    address += state & STRING_IS_ASCII ? ASCII_DATA : UNICODE_DATA;
    if (!(state & STRING_IS_COMPACT) || width > 4) return strcpy(text, "?");
    if (!peek(data, address, length * width)) return false;
    for (size_t i = 0; i < length; i++) {
        uint32_t character = 0;
        memcpy(&character, data + i * width, width);
        text = add_character(text, character);
    }
    *text = '\0';
    return true;
}

/* Returns what tells this code object from another at its address, or 0 where there is none. */
static uint64_t read_header(uintptr_t address, uint8_t header[static MAX_HEADER_SIZE]) {
    const struct mxp_python_layout *layout = python_layout;
    if (!peek(header, address, layout->code_size) || !is_live(header, layout->code_type)) return 0;
    uint64_t hash =
        hash_pair(word_at(header, layout->code_name), number_at(header, layout->code_first_line));
    hash = hash_pair(hash, word_at(header, layout->code_filename));
    return hash_pair(hash, word_at(header, layout->code_line_table)) | 1;
}

static struct code *read_line_table(uintptr_t address) {
    uint8_t header[BYTES_DATA];
    if (!peek(header, address, sizeof header) || !is_live(header, python_layout->bytes_type))
        return NULL;
    size_t size = word_at(header, OBJECT_LENGTH);
    if (size > MAX_TABLE_SIZE) size = MAX_TABLE_SIZE;
    struct code *code = heap_take(sizeof *code + size);
    if (code && peek(code->table, address + BYTES_DATA, code->table_size = size)) return code;
    heap_free(code);
    return NULL;
}

static struct code *read_code(uintptr_t address, uint8_t *header, uint64_t fingerprint,
                              uintptr_t globals) {
    const struct mxp_python_layout *layout = python_layout;
    char name[MAX_PATH_SIZE], filename[MAX_PATH_SIZE];
    struct code *code = read_line_table(word_at(header, layout->code_line_table));
    /* Had the object been freed meanwhile, these could be any strings of the program's. */
    if (!code || !read_string(word_at(header, layout->code_name), name) ||
        !read_string(word_at(header, layout->code_filename), filename) ||
        read_header(address, header) != fingerprint) {
        heap_free(code);
        return NULL;
    }
    code->address = address;
    code->fingerprint = fingerprint;
    code->first_line = code->last_line = number_at(header, layout->code_first_line);
    code->last_instruction = UINT32_MAX;
    code->read_in_round = codes.round;
    uint32_t flags = number_at(header, layout->code_flags);
    code->function = mxp_function(name, filename, code->first_line, flags, globals);
    code->is_short_lived = !(flags & CO_OPTIMIZED) ||
                           (*filename == '<' && path_owner(filename, globals) != OWNER_MXNET);
    if (layout->code_local_count)
        code->frame_size = layout->frame_size +
                           (uint32_t)sizeof(void *) * (number_at(header, layout->code_local_count) +
                                                       number_at(header, layout->code_stack_size));
    return code;
}

/* For how many rounds an entry is trusted. A new object may have even the fingerprint of the old
 * one, since the addresses of its names are used again too. */
static uint64_t rounds_unchecked(const struct code *code) {
    return code->is_short_lived ? 1 : 4;
}

static uint64_t rounds_unread(const struct code *code) {
    return code->is_short_lived ? 4 : 128;
}

struct code *code_at(uintptr_t address, uintptr_t globals) {
    struct code *code = map_get(&codes.by_address, address);
    if (code && codes.round < code->checked_in_round + rounds_unchecked(code)) return code;
    uint8_t header[MAX_HEADER_SIZE];
    uint64_t fingerprint = read_header(address, header);
    if (!fingerprint) return NULL;
    if (!code || code->fingerprint != fingerprint ||
        codes.round >= code->read_in_round + rounds_unread(code)) {
        if (code) codes.bytes -= sizeof *code + code->table_size;
        heap_free(map_remove(&codes.by_address, address));
        code = read_code(address, header, fingerprint, globals);
        if (!code || !map_put(&codes.by_address, address, code)) {
            heap_free(code);
            return NULL;
        }
        codes.bytes += sizeof *code + code->table_size;
    }
    code->checked_in_round = codes.round;
    return code;
}

uint32_t code_line_of(struct code *code, uint32_t instruction) {
    const struct mxp_python_layout *layout = python_layout;
    if (instruction == code->last_instruction) return code->last_line;
    uint32_t offset = instruction * layout->instruction_size;
    if (layout->code_bytecode) offset -= (uint32_t)code->address + layout->code_bytecode;
    code->last_instruction = instruction;
    code->last_line = (int32_t)offset < 0 /* it has yet to begin */
                          ? code->first_line
                          : line_table_find(layout->line_table_format, code->table,
                                            code->table_size, code->first_line, offset);
    return code->last_line;
}
