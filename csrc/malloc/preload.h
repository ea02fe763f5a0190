/* Between the preloaded library and the pool. The library may be from another installation than the
 * pool, as in a child with its own environment, so its entry's name carries a version. */
#ifndef MP_PRELOAD_H
#define MP_PRELOAD_H

#include <dlfcn.h>
#include <string.h>

#include "core/page_map.h"

enum { MP_FREES_PER_NOTE = 256 };

typedef struct {
    size_t threshold;      /* smaller requests are passed on */
    mp_map_leaf *page_map; /* a block that has an entry is the pool's */
    struct mp_pool *pool;
    /* These leave errno alone. `caller` is the address that malloc returns to. */
    void *(*allocate)(struct mp_pool *, size_t size, size_t alignment, bool zeroed,
                      const void *caller);
    bool (*resize)(struct mp_pool *, void **block, size_t size, const void *caller);
    void (*release)(struct mp_pool *, void *block);
    size_t (*size_of)(const void *block);
    void (*trim)(struct mp_pool *);
    void (*note_tuning)(void); /* of the next allocator's thresholds */
    void (*note_frees)(void);  /* of MP_FREES_PER_NOTE more of the next allocator's blocks */
} mp_malloc_server;

/* Returns NULL, or why the server was not taken. It must last as long as the process. With no
 * server, the call only says that this Python has mempool. */
#define MP_PRELOAD_ENTRY "mempool_preload_serve_2"
const char *mempool_preload_serve_2(const mp_malloc_server *server);
/* With this reason the server gets no requests, but `free` and its kin accept its blocks. */
#define MP_FREES_ONLY "another allocator serves all but Python's large blocks"

/* ---- For any hook on an allocator ---- */

/* realloc, for a block that is the pool's. If the pool will not keep it, it moves to `next_malloc`.
 */
static inline void *mp_realloc_served(const mp_malloc_server *server, void *block, size_t size,
                                      const void *caller, void *(*next_malloc)(size_t)) {
    /* Half, so that a block near the threshold is not handed back and forth. */
    if (size >= server->threshold / 2 && server->resize(server->pool, &block, size, caller))
        return block;
    void *moved = next_malloc(size);
    if (!moved) return NULL;
    /* In the preloaded library, memcpy would be glibc's oldest and slowest version. */
    memmove(moved, block, mp_min(size, server->size_of(block)));
    server->release(server->pool, block);
    return moved;
}

/* Hears of a sample of the blocks that are passed on to the next allocator. */
typedef struct {
    /* Returns how many more bytes this thread may ask for before its next block is picked. The
     * first call on a thread picks none, and passes NULL. Both leave errno alone. */
    size_t (*picked)(void *block);
    void (*freeing)(void *block);
    const atomic_uchar *filter; /* `freeing` hears only of blocks whose entry is not 0 */
} mp_malloc_watcher;

enum { MP_FILTER_SIZE = 1 << 18 };

/* Neighbours share a line of the cache. */
static MP_ALWAYS_INLINE size_t mp_filter_index(const void *block) {
    uintptr_t address = (uintptr_t)block;
    return ((address >> 4) + ((address >> 12) * UINT64_C(0x9E3779B97F4A7C15) >> 40)) %
           MP_FILTER_SIZE;
}

/* Only the first watcher is taken. It must last as long as the process. */
#define MP_PRELOAD_WATCH "mempool_preload_watch_1"
void mempool_preload_watch_1(const mp_malloc_watcher *watcher);

/* Counts a block that a thread passes on to be freed, and says whether it is time to tell. */
static MP_ALWAYS_INLINE bool mp_is_time_to_note_frees(void) {
    static MP_THREAD_LOCAL unsigned frees;
    frees++;
    return !MP_LIKELY(frees % MP_FREES_PER_NOTE);
}

#ifdef _GNU_SOURCE
static inline bool mp_are_in_one_library(void *function, void *other) {
    Dl_info first, second;
    return dladdr(function, &first) && dladdr(other, &second) &&
           first.dli_fbase == second.dli_fbase;
}
#endif

#endif
