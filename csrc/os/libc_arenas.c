#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os/libc_arenas.h"

#include <stdlib.h>

#include "os/os.h"

#ifdef __GLIBC__

#include <malloc.h>
#include <stdatomic.h>
#include <unistd.h>

#include "os/compiler.h"

#define HEAP_SIZE (64 * MP_MIB) /* and its alignment */

enum {
    HANDLES = 8,
    HANDLE_SIZE = 1104, /* too large for a thread's cache, which mixes arenas */
    TABLE_SIZE = 1024,
};

/* The last handle holds the addresses of all. */
typedef struct {
    void *blocks[HANDLES];
} handles;

/* All sequentially consistent. An entry belongs to whoever takes it out. */
static _Atomic(handles *) by_heap[TABLE_SIZE];
static atomic_uint trims;

/* Only glibc's blocks end in the middle of 16 bytes. Its main arena lies below the break. */
static bool is_in_thread_arena(void *block) {
    return malloc_usable_size(block) % 16 == 8 && (uintptr_t)block > (uintptr_t)sbrk(0);
}

static void free_all(handles set) {
    for (unsigned i = 0; i < HANDLES; i++)
        free(set.blocks[i]);
}

void mp_libc_leave_handles(void) {
    static MP_THREAD_LOCAL unsigned serves_until;
    if (serves_until == trims + 1) return;
    serves_until = trims + 1;

    handles *set = malloc(HANDLE_SIZE);
    _Atomic(handles *) *entry = &by_heap[(uintptr_t)set / HEAP_SIZE % TABLE_SIZE];
    if (!set || !is_in_thread_arena(set) || *entry) {
        free(set);
        return;
    }
    for (unsigned i = 0; i < HANDLES - 1; i++)
        set->blocks[i] = malloc(HANDLE_SIZE);
    set->blocks[HANDLES - 1] = set;
    handles *none = NULL;
    if (!atomic_compare_exchange_strong(entry, &none, set)) free_all(*set);
}

/* Returns the block as it now is. */
static void *resize(void *block, size_t size) {
    void *resized = block ? realloc(block, size) : NULL;
    return resized ? resized : block;
}

/* Halving sizes add up to a top of any size. */
static void trim_top(handles set) {
    for (unsigned i = 0; i < HANDLES; i++) {
        set.blocks[i] = resize(set.blocks[i], HEAP_SIZE / 2 >> i);
        mp_range bytes = mp_range_at((uintptr_t)set.blocks[i], malloc_usable_size(set.blocks[i]));
        mp_range pages = mp_inner(bytes, mp_os_page_size());
        if (mp_length(pages)) mp_os_discard(pages);
    }
    /* Freeing a large mapped block would raise glibc's threshold. */
    for (unsigned i = 0; i < HANDLES; i++)
        set.blocks[i] = resize(set.blocks[i], 1);
    free_all(set);
}

void mp_libc_trim_tops(void) {
    /* Under a limit, the addresses that are borrowed might be the program's last. */
    if (mp_os_address_limit() != SIZE_MAX) return;
    for (unsigned i = 0; i < TABLE_SIZE; i++) {
        handles *set = by_heap[i] ? atomic_exchange(&by_heap[i], NULL) : NULL;
        if (set) trim_top(*set);
    }
    trims++;
}

#else

void mp_libc_leave_handles(void) {}
void mp_libc_trim_tops(void) {}

#endif
