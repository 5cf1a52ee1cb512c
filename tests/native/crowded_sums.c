/* Adds the spans of a file to sums that have the least room, and prints those. Usage: FILE */
#include <stdio.h>

#include "output/file/text_sums.h"

int main(int count, char **arguments) {
    static char spans[1 << 16];
    FILE *file = count == 2 ? fopen(arguments[1], "r") : NULL;
    if (!file) return 2;
    struct slice text = {spans, fread(spans, 1, sizeof spans, file)};
    struct text_sums sums = {0};
    struct buffer out = {0};
    text_sums_add(&sums, text, false, NULL);
    text_sums_write(&sums, 0, &out);
    fwrite(out.bytes, 1, out.length, stdout);
    bool fits = out.length <= sums.length && sums.length <= SMALLEST_TEXT_SUMS;
    text_sums_clear(&sums);
    buffer_free(&out);
    return fclose(file) != 0 || !fits;
}
