/* Reads the dynamic segment in memory, as the loader does. Section headers are never used:
 * the 1.6.0 wheel's are damaged. */
#include "tap/library.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"

struct relocations {
    const Elf64_Rela *entries;
    size_t count;
};

static struct {
    void *handle;
    uintptr_t base, size;
    const Elf64_Phdr *segments;
    size_t segment_count;
    const Elf64_Sym *symbols;
    const char *strings;
    size_t strings_size;
    struct relocations calls, data;
} library;

static int find_segments(struct dl_phdr_info *info, size_t size, void *link_map) {
    (void)size;
    const struct link_map *map = link_map;
    if (info->dlpi_addr != map->l_addr || strcmp(info->dlpi_name, map->l_name) != 0) return 0;
    library.segments = info->dlpi_phdr;
    library.segment_count = info->dlpi_phnum;
    for (const Elf64_Phdr *at = library.segments; at < library.segments + info->dlpi_phnum; at++)
        if (at->p_type == PT_LOAD) library.size = at->p_vaddr + at->p_memsz; /* they ascend */
    return 1;
}

static void read_dynamic_segment(const Elf64_Dyn *entry) {
    for (; entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates these addresses in place, unless the segment is read-only. */
        uintptr_t value = entry->d_un.d_val;
        const void *address = (const void *)(value < library.base ? value + library.base : value);
        if (entry->d_tag == DT_SYMTAB) library.symbols = address;
        if (entry->d_tag == DT_STRTAB) library.strings = address;
        if (entry->d_tag == DT_STRSZ) library.strings_size = value;
        if (entry->d_tag == DT_JMPREL) library.calls.entries = address;
        if (entry->d_tag == DT_PLTRELSZ) library.calls.count = value / sizeof(Elf64_Rela);
        if (entry->d_tag == DT_RELA) library.data.entries = address;
        if (entry->d_tag == DT_RELASZ) library.data.count = value / sizeof(Elf64_Rela);
    }
}

bool mxp_open_library(const char *path) {
    struct link_map *map;
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) return false;
    if (!dl_iterate_phdr(find_segments, map)) return false;
    library.base = map->l_addr;
    read_dynamic_segment(map->l_ld);
    if (library.symbols && library.strings) library.handle = handle;
    return library.handle != NULL;
}

void *library_symbol(const char *name) {
    return library.handle ? dlsym(library.handle, name) : NULL;
}

static const Elf64_Phdr *segment_at(const void *address, Elf64_Word type) {
    uintptr_t offset = (uintptr_t)address - library.base;
    for (size_t i = 0; i < library.segment_count; i++) {
        const Elf64_Phdr *segment = &library.segments[i];
        if (segment->p_type == type && offset - segment->p_vaddr < segment->p_memsz) return segment;
    }
    return NULL;
}

/* The gaps count too: the 1.6.0 wheel is packed, and its code unfolds past its segment's end. */
bool library_contains(const void *address) {
    return (uintptr_t)address - library.base < library.size;
}

bool library_write(void **slot, void *value) {
    const Elf64_Phdr *loaded = segment_at(slot, PT_LOAD), *relro = segment_at(slot, PT_GNU_RELRO);
    if (!loaded || !(loaded->p_flags & PF_W)) return false;
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -page_size;
    /* The loader protects only the whole pages of the RELRO segment. */
    bool is_protected = relro && page + page_size <= library.base + relro->p_vaddr + relro->p_memsz;
    if (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect((void *)page, page_size, PROT_READ);
    return true;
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
        uint64_t type = ELF64_R_TYPE(entry->r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT && type != R_X86_64_64)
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
        if (ELF64_R_TYPE(entry->r_info) != R_X86_64_RELATIVE) continue;
        const char *target = *slot_of(entry);
        const Elf64_Phdr *segment = segment_at(target, PT_LOAD);
        bool is_constant = library_contains(target) && !(segment && segment->p_flags & PF_W);
        if (is_constant && strcmp(target, mangled_class) == 0) type_info = slot_of(entry) - 1;
    }
    for (const Elf64_Rela *entry = library.data.entries; entry < end && type_info; entry++) {
        if (ELF64_R_TYPE(entry->r_info) != R_X86_64_RELATIVE) continue;
        void **slot = slot_of(entry);
        if (*slot == type_info && slot[-1] == NULL) return slot + 1;
    }
    return NULL;
}
