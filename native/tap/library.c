#include "tap/library.h"

#include <dlfcn.h>
#include <string.h>

#include "api.h"
#include "tap/elf.h"

static struct elf library;

bool mxp_open_library(const char *path) {
    return elf_open(&library, path);
}

void *library_symbol(const char *name) {
    return library.handle ? dlsym(library.handle, name) : NULL;
}

bool library_contains(const void *address) {
    return elf_contains(&library, address);
}

bool library_write(void **slot, void *value) {
    return elf_write(&library, slot, value);
}

static bool is_symbol(const Elf64_Sym *symbol, const char *name, const void *target) {
    /* Comparing addresses first spares megabytes of names from being read. */
    if (symbol->st_value && library.base + symbol->st_value != (uintptr_t)target) return false;
    return strcmp(library.strings + symbol->st_name, name) == 0;
}

/* `found` is the symbol's entry, once a relocation has led to it. */
static size_t redirect_in(struct relocations table, const char *name, const void *target,
                          void *replacement, const Elf64_Sym **found) {
    size_t redirected = 0;
    for (const Elf64_Rela *entry = table.entries; table.count--; entry++) {
        if (!elf_fills_table(entry) && ELF64_R_TYPE(entry->r_info) != RELOCATION_OF_POINTER)
            continue;
        const Elf64_Sym *symbol = &library.symbols[ELF64_R_SYM(entry->r_info)];
        if (!*found && is_symbol(symbol, name, target)) *found = symbol;
        if (symbol == *found && entry->r_addend == 0)
            redirected += library_write((void **)(library.base + entry->r_offset), replacement);
    }
    return redirected;
}

bool library_redirect(const char *name, enum reach reach, void *replacement, void **original) {
    void *target = library_symbol(name);
    if (!target) return false;
    if (original) *original = target;
    const Elf64_Sym *found = NULL;
    size_t redirected = redirect_in(library.calls, name, target, replacement, &found);
    /* A library built with -fno-plt makes direct calls through its data relocations. */
    if (reach == VIRTUAL_CALLS_TOO || !redirected)
        redirected += redirect_in(library.data, name, target, replacement, &found);
    return redirected > 0;
}

bool mxp_redirect(const char *symbol, void *replacement) {
    return library_redirect(symbol, DIRECT_CALLS, replacement, NULL);
}

void library_visit_imports(import_visitor *visit, void *context) {
    elf_visit_imports(&library, visit, context);
}

bool library_hook_import(const struct import *import, void *replacement, void **original) {
    *original = elf_resolve(&library, import);
    return *original && (!replacement || library_write(import->slot, replacement));
}

static void hook_if_listed(void *hooks, const struct import *import) {
    for (const struct import_hook *hook = hooks; hook->name; hook++)
        if (strcmp(hook->name, import->name) == 0)
            library_hook_import(import, hook->replacement, hook->original);
}

void library_hook_imports(const struct import_hook *hooks) {
    library_visit_imports(hook_if_listed, (void *)hooks);
}

bool library_mentions(const char *prefix, const char *part) {
    const char *end = library.strings + library.strings_size;
    for (const char *name = library.strings; name < end; name += strlen(name) + 1)
        if (strncmp(name, prefix, strlen(prefix)) == 0 && strstr(name, part)) return true;
    return false;
}

static void **slot_of(const Elf64_Rela *entry) {
    return (void **)(library.base + entry->r_offset);
}

/* A type_info is {vptr, name}. A virtual table is {0, type_info, methods...}. */
void **library_find_vtable(const char *mangled_class) {
    const Elf64_Rela *end = library.data.entries + library.data.count;
    void **type_info = NULL;
    for (const Elf64_Rela *entry = library.data.entries; entry < end && !type_info; entry++) {
        if (ELF64_R_TYPE(entry->r_info) != RELOCATION(RELATIVE)) continue;
        const char *target = *slot_of(entry);
        const Elf64_Phdr *segment = elf_segment_at(&library, target, PT_LOAD);
        bool is_constant = library_contains(target) && !(segment && segment->p_flags & PF_W);
        if (is_constant && strcmp(target, mangled_class) == 0) type_info = slot_of(entry) - 1;
    }
    for (const Elf64_Rela *entry = library.data.entries; entry < end && type_info; entry++) {
        if (ELF64_R_TYPE(entry->r_info) != RELOCATION(RELATIVE)) continue;
        void **slot = slot_of(entry);
        if (*slot == type_info && slot[-1] == NULL) return slot + 1;
    }
    return NULL;
}
