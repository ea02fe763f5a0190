/* Each busy thread keeps a tab, a few free slots of each class, and its latest heap blocks of
 * medium size, for one pool at a time. */
#ifndef MP_THREAD_CACHE_H
#define MP_THREAD_CACHE_H

#include "core/state.h"

enum {
    MP_CACHED_SLOTS = 16,
    MP_RECENT_BLOCKS = 16,
    MP_MEDIUM_MAX = 256 << 10, /* using a larger block takes far longer than taking a lock */
    /* Closing another thread's tab costs about as much as this many calls without one. */
    MP_CALLS_BEFORE_TAB = 256,
};

/* Blocks that this thread allocated, which it can therefore find without the pool's table. When
 * it frees one it parks it here, still live to the heap, for its next request of that size. Entries
 * are added and removed under the pool's lock, by any thread. */
typedef struct {
    _Atomic(void *) addresses[MP_RECENT_BLOCKS]; /* NULL where there is no entry */
    uint32_t parked_sizes[MP_RECENT_BLOCKS];     /* 0 unless parked */
    mp_extent *extents[MP_RECENT_BLOCKS];
    unsigned next;
} mp_recent_blocks;

/* The slots and parked blocks are used by the owner inside its open tab, or by any thread that
 * holds the pool's lock and is the owner or has closed the tab. */
typedef struct mp_thread_cache {
    mp_tab tab;
    uint8_t counts[MP_CLASSES];
    mp_pool *pool; /* changed under the locks of the registry and of the pool */
    LIST_ENTRY(mp_thread_cache) in_pool;
    mp_slab_notes notes;
    mp_recent_blocks recent;
    mp_slot slots[MP_CLASSES][MP_CACHED_SLOTS];
} mp_thread_cache;

typedef struct {
    mp_thread_cache *cache; /* NULL until the thread is busy */
    unsigned calls_without_tab;
    unsigned number; /* from 1, once it has needed a slab */
} mp_thread;

/* On x86-64 a library otherwise calls a function for each access, which shows on tiny arrays.
 * glibc keeps some hundreds of bytes for libraries that ask this way; ours must stay far below. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define MP_FAST_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
#else
#define MP_FAST_THREAD_LOCAL _Thread_local
#endif

extern __attribute__((visibility("hidden"))) MP_FAST_THREAD_LOCAL mp_thread mp_this_thread;

static inline mp_tab *mp_own_tab(void) {
    mp_thread_cache *cache = mp_this_thread.cache;
    return cache ? &cache->tab : NULL;
}

unsigned mp_thread_number(void);

void mp_thread_caches_initialize(void);
/* With no lock held. Gives the calling thread a cache and an open tab for `pool`, if it can. */
void mp_thread_cache_attach(mp_pool *pool);

/* With the pool's lock held. */
void mp_thread_cache_spill(mp_pool *pool, mp_thread_cache *cache, unsigned size_class, unsigned count);
void mp_thread_cache_remember(mp_pool *pool, mp_thread_cache *cache, mp_extent *block);
static inline void mp_thread_cache_forget(mp_extent *block) {
    if (block->recent) atomic_store_explicit(block->recent, NULL, memory_order_relaxed);
    block->recent = NULL;
}
void mp_thread_caches_flush(mp_pool *pool);
/* With the registry's lock held too. `threads_are_gone` frees the other threads' caches. */
void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone);

#endif
