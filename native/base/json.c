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

enum { MAX_DIGITS = 20, DECIMALS = 3 };

static size_t count_digits(uint64_t value) {
    size_t count = 1;
    for (; value >= 10000; value /= 10000) count += 4;
    return count + (value >= 10) + (value >= 100) + (value >= 1000);
}

/* Written in place: copying bytes that were just stored one by one stalls the processor. */
static inline void add_digits(struct buffer *out, uint64_t value, size_t count) {
    char *first = out->bytes + out->length;
    out->length += count;
    for (; count >= 2; value /= 100) {
        uint32_t pair = (uint32_t)(value % 100), tens = pair / 10;
        first[--count] = (char)('0' + pair - 10 * tens);
        first[--count] = (char)('0' + tens);
    }
    if (count) *first = (char)('0' + value);
}

void json_unsigned(struct buffer *out, uint64_t value) {
    if (buffer_reserve(out, MAX_DIGITS)) add_digits(out, value, count_digits(value));
}

void json_integer(struct buffer *out, int64_t value) {
    if (value < 0) buffer_add_text(out, "-");
    json_unsigned(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void json_microseconds(struct buffer *out, uint64_t ns) {
    if (!buffer_reserve(out, MAX_DIGITS + 1)) return;
    add_digits(out, ns / 1000, count_digits(ns / 1000));
    out->bytes[out->length++] = '.';
    add_digits(out, ns % 1000, DECIMALS);
}
