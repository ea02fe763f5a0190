#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "malloc/serve.h"

#include <dlfcn.h>

#include "core/state.h"
#include "malloc/native.h"
#include "os/libc_heap.h"

#define THRESHOLD (64 * MP_KIB)

static mp_malloc_server server = {
    .threshold = THRESHOLD,
    .page_map = mp_page_map,
    .allocate = mp_native_alloc,
    .resize = mp_native_resize,
    .release = mp_native_free,
    .size_of = mp_native_size,
    .trim = mp_native_trim,
    .note_tuning = mp_libc_fix_threshold,
    .note_frees = mp_native_note_frees,
};

const mp_malloc_server *mp_malloc_server_of(mp_pool *pool) {
    if (pool->debug) return NULL;
    if (!server.pool) {
        mp_native_initialize();
        mp_pool_retain(pool);
        server.pool = pool;
    }
    return &server;
}

void mp_malloc_watch(const mp_malloc_watcher *watcher) {
    void (*entry)(const mp_malloc_watcher *) = dlsym(RTLD_DEFAULT, MP_PRELOAD_WATCH);
    if (entry) entry(watcher);
}

bool mp_malloc_is_inside_pool(void) {
    return mp_this_thread.depth;
}

const char *mp_malloc_serve(mp_pool *pool) {
    const char *(*entry)(const mp_malloc_server *) = dlsym(RTLD_DEFAULT, MP_PRELOAD_ENTRY);
    if (!entry) return "mempool's library was not preloaded";
    const mp_malloc_server *offered = mp_malloc_server_of(pool);
    const char *reason = entry(offered);
    return offered ? reason : "MEMPOOL_DEBUG checks arrays only";
}
