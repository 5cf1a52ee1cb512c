#include "base/json.h"

#include <stdio.h>

/* The length of the well-formed UTF-8 sequence at `text`, or 0. */
static size_t sequence_length(const unsigned char *text, size_t available) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text[0] >= 0xf8 ? 0 : text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || !length || length > available) return 0;
    uint32_t code = text[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fu);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

/* Python's splitlines() breaks at these, which would put half an event on a line. */
static unsigned line_separator(const unsigned char *text, size_t length) {
    if (length == 2 && text[0] == 0xc2 && text[1] == 0x85) return 0x85;
    if (length == 3 && text[0] == 0xe2 && text[1] == 0x80 && (text[2] & 0xfe) == 0xa8)
        return 0x2028u + (text[2] & 1u);
    return 0;
}

void json_string(struct buffer *out, const char *text, size_t length) {
    const unsigned char *next = (const unsigned char *)text;
    buffer_add_text(out, "\"");
    for (size_t step; length; next += step, length -= step) {
        char escape[8] = "";
        step = *next < 0x80 ? 1 : sequence_length(next, length);
        if (!step) {
            step = 1;
            snprintf(escape, sizeof escape, "\\\\x%02x", *next);
        } else if (*next == '"' || *next == '\\') {
            snprintf(escape, sizeof escape, "\\%c", *next);
        } else if (*next < ' ' || *next == 0x7f) {
            snprintf(escape, sizeof escape, "\\u%04x", *next);
        } else if (line_separator(next, step)) {
            snprintf(escape, sizeof escape, "\\u%04x", line_separator(next, step));
        }
        if (escape[0])
            buffer_add_text(out, escape);
        else
            buffer_add(out, next, step);
    }
    buffer_add_text(out, "\"");
}

/* Digits are stored a word at a time, so there must be room for a word past the last. */
enum { MAX_DIGITS = 20, ROOM = MAX_DIGITS + sizeof(uint64_t) };
enum { GROUP_DIGITS = 8, GROUP = 100000000 };
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's lowest byte comes first");

/* A digit in each byte. Each step halves all the parts at once: 8 digits, then 4, then 2. The
 * multiplications divide by 100 and by 10. */
static inline uint64_t digits_of(uint32_t group) {
    uint64_t parts = group / 10000 | (uint64_t)(group % 10000) << 32;
    uint64_t firsts = parts * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
    parts = firsts | (parts - 100 * firsts) << 16;
    firsts = parts * 103 >> 10 & UINT64_C(0x000f000f000f000f);
    return firsts | (parts - 10 * firsts) << 8;
}

static inline char *put_last_digits(char *next, uint64_t digits, unsigned count) {
    digits = (digits | UINT64_C(0x3030303030303030)) >> 8 * (GROUP_DIGITS - count);
    memcpy(next, &digits, sizeof digits);
    return next + count;
}

static char *put_number(char *next, uint64_t value) {
    if (value >= GROUP)
        return put_last_digits(put_number(next, value / GROUP), digits_of(value % GROUP),
                               GROUP_DIGITS);
    uint64_t digits = digits_of((uint32_t)value);
    unsigned leading_zeros = (unsigned)__builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    return put_last_digits(next, digits, GROUP_DIGITS - leading_zeros);
}

void json_unsigned(struct buffer *out, uint64_t value) {
    if (!buffer_reserve(out, ROOM)) return;
    char *next = out->bytes + out->length;
    out->length += (size_t)(put_number(next, value) - next);
}

void json_integer(struct buffer *out, int64_t value) {
    if (value < 0) buffer_add_text(out, "-");
    json_unsigned(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void json_microseconds(struct buffer *out, uint64_t ns) {
    if (!buffer_reserve(out, ROOM)) return;
    char *next = out->bytes + out->length, *point = put_number(next, ns / 1000);
    uint32_t rest = (uint32_t)(ns % 1000), tens = rest / 10, hundreds = rest / 100;
    uint32_t text = '.' | ('0' + hundreds) << 8 | ('0' + tens - 10 * hundreds) << 16 |
                    ('0' + rest - 10 * tens) << 24;
    memcpy(point, &text, sizeof text);
    out->length += (size_t)(point - next) + sizeof text;
}
