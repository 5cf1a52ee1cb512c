/* The loaded libmxnet: its symbols, and the pointers in it that can be redirected. */
#ifndef MXPROF_LIBRARY_H
#define MXPROF_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

#include "tap/elf.h"

/* Function pointers and data pointers are interchangeable under POSIX. */
#define ADDRESS_OF(pointer) ((void **)&(pointer))

void *library_symbol(const char *name);
bool library_contains(const void *address);

/* Writes a pointer inside the library, and restores the page's protection. */
bool library_write(void **slot, void *value);

enum reach { DIRECT_CALLS, VIRTUAL_CALLS_TOO };

/* Sends the library's own calls of `name` to `replacement`, after setting *original (if given).
 * False where the library has no such relocation. */
bool library_redirect(const char *name, enum reach reach, void *replacement, void **original);

void library_visit_imports(import_visitor *visit, void *context);
/* Without a replacement, it only sets *original. */
bool library_hook_import(const struct import *import, void *replacement, void **original);

struct import_hook {
    const char *name;
    void *replacement, **original;
};
/* For a file that keeps the functions which it replaces in a struct `original`. */
#define IMPORT_HOOK(name, hook) {#name, (void *)hook, ADDRESS_OF(original.name)}
/* The list ends with one that has no name. Those that the library does not import are left out. */
void library_hook_imports(const struct import_hook *hooks);

/* Whether the name of a dynamic symbol starts with `prefix` and contains `part`. */
bool library_mentions(const char *prefix, const char *part);

/* The virtual table of a class whose symbols are hidden, found through its type information. */
void **library_find_vtable(const char *mangled_class);

#endif
