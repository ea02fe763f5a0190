/* Each busy thread keeps a tab, and a few free slots of each class, for one pool at a time. */
#ifndef MP_THREAD_CACHE_H
#define MP_THREAD_CACHE_H

#include "pool/state.h"

enum {
    MP_CACHED_SLOTS = 16,
    /* Closing another thread's tab costs about as much as this many calls without one. */
    MP_CALLS_BEFORE_TAB = 256,
};

/* The slots are used by the owner inside its open tab, or by any thread that holds the pool's
 * lock and is the owner or has closed the tab. */
typedef struct mp_thread_cache {
    mp_tab tab;
    uint8_t counts[MP_CLASSES];
    mp_pool *pool; /* changed under the locks of the registry and of the pool */
    LIST_ENTRY(mp_thread_cache) in_pool;
    mp_slot slots[MP_CLASSES][MP_CACHED_SLOTS];
} mp_thread_cache;

typedef struct {
    mp_thread_cache *cache; /* NULL until the thread is busy */
    unsigned calls_without_tab;
} mp_thread;

extern __attribute__((visibility("hidden"))) _Thread_local mp_thread mp_this_thread;

static inline mp_tab *mp_own_tab(void) {
    mp_thread_cache *cache = mp_this_thread.cache;
    return cache ? &cache->tab : NULL;
}

void mp_thread_caches_initialize(void);
/* With no lock held. Gives the calling thread a cache and an open tab for `pool`, if it can. */
void mp_thread_cache_attach(mp_pool *pool);

/* With the pool's lock held. */
void mp_thread_cache_spill(mp_pool *pool, mp_thread_cache *cache, unsigned size_class, unsigned count);
void mp_thread_caches_flush(mp_pool *pool);
/* With the registry's lock held too. `threads_are_gone` frees the other threads' caches. */
void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone);

#endif
