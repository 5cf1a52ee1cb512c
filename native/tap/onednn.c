/* oneDNN's verbose lines. It prints each on the thread that ran the primitive, just after it,
 * through its library's printf relocation. They still reach stdout unchanged. */
#include <stdarg.h>
#include <stdio.h>

#include "base/texts.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/closure.h"
#include "tap/elf.h"
#include "tap/hooks.h"
#include "tap/library.h"

enum { MAX_LINE = 4096, MAX_FIELDS = 16 };

/* Milliseconds to nanoseconds, as %g prints them in any locale. */
static uint64_t parse_duration(const char *text) {
    double value = 0, scale = 1;
    bool in_fraction = false;
    for (; *text && *text != 'e' && *text != '\n'; text++) {
        if (*text < '0' || *text > '9') {
            in_fraction = true;
            continue;
        }
        value = value * 10 + (*text - '0');
        if (in_fraction) scale *= 10;
    }
    int exponent = 0;
    if (*text == 'e') sscanf(text + 1, "%2d", &exponent);
    for (; exponent > 0; exponent--) value *= 10;
    for (; exponent < 0; exponent++) scale *= 10;
    value = value / scale * 1e6;
    return value < 1e18 ? (uint64_t)value : 0;
}

/* prefix,[timestamp,]operation,engine,primitive,implementation,...,problem,milliseconds */
static void record_line(char *line) {
    char *fields[MAX_FIELDS];
    size_t count = 0;
    while (line && count < MAX_FIELDS) fields[count++] = strsep(&line, ",");
    if (line || count < 8 || !strstr(fields[0], "dnn") || !strstr(fields[0], "_verbose")) return;
    char **operation = &fields[fields[1][0] >= '0' && fields[1][0] <= '9' ? 2 : 1];
    bool is_create = strncmp(*operation, "create", 6) == 0;
    if (!is_create && strcmp(*operation, "exec") != 0) return;
    rings_emit(&(struct record){.kind = REC_PRIMITIVE,
                                .flags = is_create ? FLAG_CREATE : 0,
                                .id = text_intern(TEXT_PRIMITIVE, fields[count - 2]),
                                .value = parse_duration(fields[count - 1]),
                                .name = text_intern(TEXT_PRIMITIVE, operation[2]),
                                .detail = text_intern(TEXT_PRIMITIVE, operation[3])},
               NULL);
}

static int print_and_record(const char *format, va_list arguments) {
    /* The prefix may be an argument, but each line ends with its duration. */
    if ((current_mode() || this_running.id) && strstr(format, ",%g\n")) {
        char line[MAX_LINE];
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(line, sizeof line, format, copy);
        va_end(copy);
        if (length > 0 && length < MAX_LINE) record_line(line);
    }
    return vprintf(format, arguments);
}

static int plain_printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int result = print_and_record(format, arguments);
    va_end(arguments);
    return result;
}

static int fortified_printf(int level, const char *format, ...) {
    (void)level;
    va_list arguments;
    va_start(arguments, format);
    int result = print_and_record(format, arguments);
    va_end(arguments);
    return result;
}

static bool is_hooked;

/* Most builds have oneDNN inside libmxnet. mxnet-mkl has libmkldnn.so, and others libdnnl.so. */
static bool may_hold_onednn(const struct dl_phdr_info *info) {
    return library_contains((void *)info->dlpi_addr) || strstr(info->dlpi_name, "libmkldnn") ||
           strstr(info->dlpi_name, "libdnnl");
}

static void redirect_printing(const struct elf *elf) {
    static const struct replacement printing[] = {{"printf", (void *)plain_printf},
                                                  {"__printf_chk", (void *)fortified_printf}};
    is_hooked |= elf_redirect_imports(elf, printing, 2);
}

bool onednn_hook(void) {
    elf_visit_loaded(may_hold_onednn, redirect_printing);
    return is_hooked;
}
