/* A loaded library, read from its dynamic segment in memory, as the loader does. Section headers
 * are never used: those of MXNet's 1.6.0 wheel are damaged. */
#ifndef MXPROF_ELF_H
#define MXPROF_ELF_H

#include <link.h>
#include <stdbool.h>

#if defined(__x86_64__)
#define RELOCATION(type) R_X86_64_##type
#define RELOCATION_OF_POINTER R_X86_64_64
#elif defined(__aarch64__)
#define RELOCATION(type) R_AARCH64_##type
#define RELOCATION_OF_POINTER R_AARCH64_ABS64
#endif

/* Whether it fills a slot of the global offset table with a symbol's address. */
static inline bool elf_fills_table(const Elf64_Rela *entry) {
    uint64_t type = ELF64_R_TYPE(entry->r_info);
    return type == RELOCATION(JUMP_SLOT) || type == RELOCATION(GLOB_DAT);
}

struct relocations {
    const Elf64_Rela *entries;
    size_t count;
};

struct elf {
    void *handle; /* for dlsym and dlclose */
    const char *path;
    uintptr_t base, size;
    const Elf64_Phdr *segments;
    size_t segment_count;
    const Elf64_Sym *symbols;
    const char *strings;
    size_t strings_size;
    struct relocations calls, data;
    const Elf64_Versym *versions; /* of each symbol */
    const Elf64_Verneed *needed_versions;
    bool defines_versions;
};

/* False unless it is loaded already. An empty path is the executable. */
bool elf_open(struct elf *elf, const char *path);

const Elf64_Phdr *elf_segment_at(const struct elf *elf, const void *address, Elf64_Word type);
bool elf_contains(const struct elf *elf, const void *address);
/* Writes a pointer inside the library, and restores the page's protection. */
bool elf_write(const struct elf *elf, void **slot, void *value);

/* A function that a library imports, and a pointer through which it calls that. */
struct import {
    const char *name;
    void **slot;
    size_t symbol;
};

typedef void import_visitor(void *context, const struct import *import);
void elf_visit_imports(const struct elf *elf, import_visitor *visit, void *context);
/* The function to which the loader binds it, or NULL. */
void *elf_resolve(const struct elf *elf, const struct import *import);

struct replacement {
    const char *name;
    void *function;
};

/* Redirects the library's calls of functions that it imports. True if it has any of them. */
bool elf_redirect_imports(const struct elf *elf, const struct replacement *replacements,
                          size_t count);

/* Calls `visit` with each loaded library that `is_wanted`. */
void elf_visit_loaded(bool (*is_wanted)(const struct dl_phdr_info *),
                      void (*visit)(const struct elf *));

#endif
