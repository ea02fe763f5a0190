/* Part of preload.c: the C library's dlsym, which ours hides. A child may be built on another C
 * library than we were, so what it offers must be found out at run time. */
#ifndef MP_REAL_DLSYM_H
#define MP_REAL_DLSYM_H

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef void *(*symbol_finder)(void *handle, const char *name);

#ifdef __GLIBC__

/* musl has no dlvsym. Before 2.34, glibc has neither, nor dlsym, unless the program links libdl. */
#pragma weak dlvsym
#pragma weak dladdr

typedef struct {
    const char *name;
    bool is_past_us;
    void *found;
} symbol_search;

/* Only some loaders relocate a dynamic section. */
static const void *table_of(const ElfW(Dyn) * entry, uintptr_t base, long tag) {
    for (; entry->d_tag; entry++)
        if (entry->d_tag == tag)
            return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
    return NULL;
}

static void *function_in(const ElfW(Dyn) * dynamic, uintptr_t base, const char *name) {
    const struct {
        uint32_t bucket_count, first_symbol, filter_length, shift;
        ElfW(Addr) filter[];
    } *index = table_of(dynamic, base, DT_GNU_HASH);
    const ElfW(Sym) *symbols = table_of(dynamic, base, DT_SYMTAB);
    const char *names = table_of(dynamic, base, DT_STRTAB);
    if (!index || !index->bucket_count) return NULL;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    const uint32_t *buckets = (const void *)(index->filter + index->filter_length);
    const uint32_t *chains = buckets + index->bucket_count;
    for (uint32_t at = buckets[hash % index->bucket_count]; at; at++) {
        const ElfW(Sym) *symbol = &symbols[at];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
            strcmp(names + symbol->st_name, name) == 0)
            return (void *)(base + symbol->st_value);
        if (chains[at - index->first_symbol] & 1) break;
    }
    return NULL;
}

static int search_library(struct dl_phdr_info *library, size_t size, void *argument) {
    symbol_search *search = argument;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *dynamic = (void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        if (search->is_past_us)
            search->found = function_in(dynamic, library->dlpi_addr, search->name);
        search->is_past_us |= dynamic == _DYNAMIC;
    }
    return search->found != NULL;
}

/* Stands in for dlsym(RTLD_NEXT), by reading the tables of the libraries that come after ours. */
static void *find_without_loader(void *handle, const char *name) {
    symbol_search search = {name, false, NULL};
    dl_iterate_phdr(search_library, &search);
    return search.found;
}

static symbol_finder real_dlsym(void) {
    static _Atomic symbol_finder found;
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    for (size_t i = 0; dlvsym && !found && i < sizeof versions / sizeof *versions; i++)
        found = (symbol_finder)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    if (!found) found = (symbol_finder)find_without_loader(RTLD_NEXT, "dlsym");
    return found ? found : find_without_loader;
}

#else

static symbol_finder real_dlsym(void) {
    return dlsym;
}

#endif

#endif
