/* Part of preload.c: the C library's dlsym, which ours hides. A child may be built on another C
 * library than we were, so which one this is must be found out at run time. */
#ifndef MP_REAL_DLSYM_H
#define MP_REAL_DLSYM_H

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>

typedef void *(*symbol_finder)(void *handle, const char *name);

#ifdef __GLIBC__

#pragma weak dlvsym

/* musl has no other way to look a symbol up, so this reads the table of the library that has
 * dladdr. It is linked at address 0, and leaves its dynamic section unrelocated. */
static symbol_finder dlsym_of_musl(void) {
    Dl_info library;
    dladdr((void *)dladdr, &library);
    uintptr_t base = (uintptr_t)library.dli_fbase;
    const ElfW(Phdr) *segment = (void *)(base + ((ElfW(Ehdr) *)base)->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    const ElfW(Sym) *symbol = NULL;
    const char *names = NULL;
    for (const ElfW(Dyn) *entry = (void *)(base + segment->p_vaddr); entry->d_tag; entry++) {
        if (entry->d_tag == DT_SYMTAB) symbol = (void *)(base + entry->d_un.d_ptr);
        if (entry->d_tag == DT_STRTAB) names = (void *)(base + entry->d_un.d_ptr);
    }
    while (strcmp(names + symbol->st_name, "dlsym") != 0)
        symbol++;
    return (symbol_finder)(base + symbol->st_value);
}

static symbol_finder real_dlsym(void) {
    static _Atomic symbol_finder found;
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    for (size_t i = 0; !found && i < sizeof versions / sizeof *versions; i++)
        found = dlvsym ? (symbol_finder)dlvsym(RTLD_NEXT, "dlsym", versions[i]) : dlsym_of_musl();
    return found;
}

#else

static symbol_finder real_dlsym(void) {
    return dlsym;
}

#endif

#endif
