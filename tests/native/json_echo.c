/* The JSON writer as a library, for a real parser to check. */
#include <string.h>

#include "base/json.h"

/* Returns `[text, number, number as signed, number as microseconds]`, until the next call. */
const char *echo(const char *text, size_t length, uint64_t number) {
    static struct buffer out;
    buffer_free(&out);
    buffer_add_text(&out, "[");
    json_string(&out, text, length);
    buffer_add_text(&out, ",");
    json_unsigned(&out, number);
    buffer_add_text(&out, ",");
    json_integer(&out, (int64_t)number);
    buffer_add_text(&out, ",");
    json_microseconds(&out, number);
    buffer_add(&out, "]", 2);
    return out.bytes;
}
