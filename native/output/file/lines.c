#include "output/file/lines.h"

struct slice slice_take_line(struct slice *text) {
    const char *end = text->length ? memchr(text->bytes, '\n', text->length) : NULL;
    struct slice line = {text->bytes, 0};
    if (!end || end == text->bytes || end[-1] != ',') return line;
    line.length = (size_t)(end - text->bytes) + 1;
    *text = (struct slice){end + 1, text->length - line.length};
    return line;
}

struct slice slice_before(struct slice text, const char *part) {
    const char *found = text.length ? memmem(text.bytes, text.length, part, strlen(part)) : NULL;
    return (struct slice){text.bytes, found ? (size_t)(found - text.bytes) : text.length};
}

bool slice_has(struct slice text, const char *part) {
    return slice_before(text, part).length < text.length;
}

bool line_is_metadata(struct slice line, const char *name) {
    static const char opening[] = "{\"ph\":\"M\",\"name\":\"";
    size_t length = strlen(name), at = sizeof opening - 1;
    return line.length > at + length && memcmp(line.bytes, opening, at) == 0 &&
           memcmp(line.bytes + at, name, length) == 0 && line.bytes[at + length] == '"';
}

struct slice line_member(struct slice line, const char *key) {
    size_t start = slice_before(line, key).length, end = start + strlen(key);
    if (end >= line.length) return (struct slice){line.bytes, 0};
    bool is_in_string = false;
    for (; end < line.length && (is_in_string || !strchr(",} ", line.bytes[end])); end++) {
        is_in_string ^= line.bytes[end] == '"';
        end += line.bytes[end] == '\\' && end + 1 < line.length;
    }
    return (struct slice){line.bytes + start, end - start};
}

uint64_t line_number(struct slice line, const char *key) {
    struct slice member = line_member(line, key);
    uint64_t number = 0;
    for (size_t i = strlen(key); i < member.length; i++)
        if (member.bytes[i] >= '0' && member.bytes[i] <= '9')
            number = 10 * number + (uint64_t)(member.bytes[i] - '0');
    return number;
}
