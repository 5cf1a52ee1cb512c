/* CPython describes the formats in Objects/lnotab_notes.txt and Objects/locations.md. */
#include "sample/line_tables.h"

/* Pairs of the bytes to a line's start, and the change of line there. */
static uint32_t find_in_starts(const uint8_t *table, size_t size, uint32_t line, uint32_t offset) {
    for (size_t at = 0, start = 0; at + 1 < size && (start += table[at]) <= offset; at += 2)
        line += (uint32_t)(int8_t)table[at + 1];
    return line;
}

/* Pairs of a range's length, and the change of line at its start. */
static uint32_t find_in_ranges(const uint8_t *table, size_t size, uint32_t line, uint32_t offset) {
    for (size_t at = 0, end = 0; at + 1 < size; at += 2) {
        bool has_line = (int8_t)table[at + 1] != INT8_MIN;
        if (has_line) line += (uint32_t)(int8_t)table[at + 1];
        if ((end += table[at]) > offset) return has_line ? line : 0;
    }
    return 0;
}

/* Six bits a byte, lowest first, and the lowest of all is the sign. */
static uint32_t signed_varint(const uint8_t *bytes, size_t size) {
    uint32_t value = 0;
    for (size_t at = 0; at < size && at < 6; at++) {
        value |= (uint32_t)(bytes[at] & 63) << 6 * at;
        if (!(bytes[at] & 64)) break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only an entry's first byte has its top bit set. It holds the entry's kind and length. */
static uint32_t find_in_locations(const uint8_t *table, size_t size, uint32_t line,
                                  uint32_t offset) {
    enum { ONE_LINE = 10, NO_COLUMNS = 13, NO_LOCATION = 15 };
    for (size_t at = 0, end = 0; at < size; at++) {
        if (!(table[at] & 128)) continue;
        uint32_t kind = table[at] >> 3 & 15;
        if (kind >= NO_COLUMNS && kind < NO_LOCATION)
            line += signed_varint(table + at + 1, size - at - 1);
        else if (kind >= ONE_LINE && kind < NO_COLUMNS)
            line += kind - ONE_LINE;
        if ((end += 2 * ((table[at] & 7u) + 1)) > offset) return kind == NO_LOCATION ? 0 : line;
    }
    return 0;
}

uint32_t line_table_find(enum line_table_format format, const uint8_t *table, size_t size,
                         uint32_t first_line, uint32_t offset) {
    if (format == LINE_STARTS) return find_in_starts(table, size, first_line, offset);
    if (format == LINE_RANGES) return find_in_ranges(table, size, first_line, offset);
    return find_in_locations(table, size, first_line, offset);
}
