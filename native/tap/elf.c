#include "tap/elf.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int find_segments(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct elf *elf = argument;
    if (info->dlpi_addr != elf->base || strcmp(info->dlpi_name, elf->path) != 0) return 0;
    elf->segments = info->dlpi_phdr;
    elf->segment_count = info->dlpi_phnum;
    for (const Elf64_Phdr *at = elf->segments; at < elf->segments + elf->segment_count; at++)
        if (at->p_type == PT_LOAD) elf->size = at->p_vaddr + at->p_memsz; /* they ascend */
    return 1;
}

static void read_dynamic_segment(struct elf *elf, const Elf64_Dyn *entry) {
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates these addresses in place, unless the segment is read-only. */
        uintptr_t value = entry->d_un.d_val;
        const void *address = (const void *)(value < elf->base ? value + elf->base : value);
        if (entry->d_tag == DT_SYMTAB) elf->symbols = address;
        if (entry->d_tag == DT_STRTAB) elf->strings = address;
        if (entry->d_tag == DT_STRSZ) elf->strings_size = value;
        if (entry->d_tag == DT_VERSYM) elf->versions = address;
        if (entry->d_tag == DT_VERNEED) elf->needed_versions = address;
        if (entry->d_tag == DT_VERDEF) elf->defines_versions = true;
        if (entry->d_tag == DT_JMPREL) elf->calls.entries = address;
        if (entry->d_tag == DT_PLTRELSZ) elf->calls.count = value / sizeof(Elf64_Rela);
        if (entry->d_tag == DT_RELA) elf->data.entries = address;
        if (entry->d_tag == DT_RELASZ) elf->data.count = value / sizeof(Elf64_Rela);
    }
}

/* dlopen waits for a thread that is still relocating the library, and keeps it loaded. */
bool elf_open(struct elf *elf, const char *path) {
    struct link_map *map;
    void *handle = dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    *elf = (struct elf){0};
    if (!handle) return false;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
        elf->path = map->l_name;
        elf->base = map->l_addr;
        if (dl_iterate_phdr(find_segments, elf)) read_dynamic_segment(elf, map->l_ld);
    }
    if (elf->symbols && elf->strings)
        elf->handle = handle;
    else
        dlclose(handle);
    return elf->handle != NULL;
}

const Elf64_Phdr *elf_segment_at(const struct elf *elf, const void *address, Elf64_Word type) {
    uintptr_t offset = (uintptr_t)address - elf->base;
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        if (segment->p_type == type && offset - segment->p_vaddr < segment->p_memsz) return segment;
    }
    return NULL;
}

/* The gaps count too: the 1.6.0 wheel is packed, and its code unfolds past its segment's end. */
bool elf_contains(const struct elf *elf, const void *address) {
    return (uintptr_t)address - elf->base < elf->size;
}

/* Or one thread could protect a page again just before another writes to it. */
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

static void unlock_in_child(void) {
    pthread_mutex_init(&writing, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, unlock_in_child);
}

bool elf_write(const struct elf *elf, void **slot, void *value) {
    const Elf64_Phdr *loaded = elf_segment_at(elf, slot, PT_LOAD);
    const Elf64_Phdr *relro = elf_segment_at(elf, slot, PT_GNU_RELRO);
    if (!loaded || !(loaded->p_flags & PF_W)) return false;
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -page_size;
    /* The loader protects only the whole pages of the RELRO segment. */
    bool is_protected = relro && page + page_size <= elf->base + relro->p_vaddr + relro->p_memsz;
    pthread_mutex_lock(&writing);
    bool can_write = !is_protected || !mprotect((void *)page, page_size, PROT_READ | PROT_WRITE);
    if (can_write) __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect((void *)page, page_size, PROT_READ);
    pthread_mutex_unlock(&writing);
    return can_write;
}

static void visit_imports_in(const struct elf *elf, struct relocations table, import_visitor *visit,
                             void *context) {
    for (const Elf64_Rela *entry = table.entries; entry && table.count--; entry++) {
        if (!elf_fills_table(entry)) continue;
        const Elf64_Sym *symbol = &elf->symbols[ELF64_R_SYM(entry->r_info)];
        if (symbol->st_shndx == SHN_UNDEF)
            visit(context, &(struct import){elf->strings + symbol->st_name,
                                            (void **)(elf->base + entry->r_offset),
                                            ELF64_R_SYM(entry->r_info)});
    }
}

/* A library built with -fno-plt makes its calls through its data relocations. */
void elf_visit_imports(const struct elf *elf, import_visitor *visit, void *context) {
    visit_imports_in(elf, elf->calls, visit, context);
    visit_imports_in(elf, elf->data, visit, context);
}

#define AFTER(entry, offset)                                                                       \
    ((entry)->offset ? (const void *)((const char *)(entry) + (entry)->offset) : NULL)

static const char *needed_version(const struct elf *elf, size_t symbol) {
    enum { VERSION_BITS = 0x7fff };
    const Elf64_Verneed *file = elf->versions ? elf->needed_versions : NULL;
    for (; file; file = AFTER(file, vn_next))
        for (const Elf64_Vernaux *own = AFTER(file, vn_aux); own; own = AFTER(own, vna_next))
            if (own->vna_other == (elf->versions[symbol] & VERSION_BITS))
                return elf->strings + own->vna_name;
    return NULL;
}

static bool has_no_version(const void *function) {
    Dl_info place;
    struct elf owner;
    if (!function || !dladdr(function, &place) || !elf_open(&owner, place.dli_fname)) return false;
    dlclose(owner.handle);
    return !owner.defines_versions;
}

/* A preloaded library comes first, as one that shares a GPU between containers does. But another
 * version of the same library does not, as the CUDA that another framework has brought. */
void *elf_resolve(const struct elf *elf, const struct import *import) {
    const char *version = needed_version(elf, import->symbol);
    void *global = dlsym(RTLD_DEFAULT, import->name);
    if (!version) return global ? global : dlsym(elf->handle, import->name);
    if (has_no_version(global)) return global;
    global = dlvsym(RTLD_DEFAULT, import->name, version);
    return global ? global : dlvsym(elf->handle, import->name, version);
}

struct redirection {
    const struct elf *elf;
    const struct replacement *replacements;
    size_t count;
    bool has_any;
};

static void redirect(void *context, const struct import *import) {
    struct redirection *all = context;
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(import->name, all->replacements[i].name) == 0)
            all->has_any |= elf_write(all->elf, import->slot, all->replacements[i].function);
}

bool elf_redirect_imports(const struct elf *elf, const struct replacement *replacements,
                          size_t count) {
    struct redirection all = {elf, replacements, count, false};
    elf_visit_imports(elf, redirect, &all);
    return all.has_any;
}

struct listing {
    bool (*is_wanted)(const struct dl_phdr_info *);
    struct path {
        struct path *next;
        char text[];
    } *paths;
};

static int list_path(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct listing *listing = argument;
    struct path *path =
        listing->is_wanted(info) ? malloc(sizeof *path + strlen(info->dlpi_name) + 1) : NULL;
    if (path) {
        strcpy(path->text, info->dlpi_name);
        path->next = listing->paths;
        listing->paths = path;
    }
    return 0;
}

/* In two passes: dlopen inside dl_iterate_phdr would take the loader's locks in the wrong order. */
void elf_visit_loaded(bool (*is_wanted)(const struct dl_phdr_info *),
                      void (*visit)(const struct elf *)) {
    struct listing listing = {is_wanted, NULL};
    dl_iterate_phdr(list_path, &listing);
    for (struct path *path; (path = listing.paths); free(path)) {
        struct elf elf;
        listing.paths = path->next;
        if (!elf_open(&elf, path->text)) continue;
        visit(&elf);
        dlclose(elf.handle);
    }
}
