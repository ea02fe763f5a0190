#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "malloc/serve.h"

#include <dlfcn.h>
#include <errno.h>

#include "core/state.h"

#define THRESHOLD (64 * MP_KIB)

static mp_pool *served;

static void *allocate(size_t size, size_t alignment, bool zeroed) {
    int error = errno;
    void *block = mp_native_alloc(served, size, alignment, zeroed);
    errno = error;
    return block;
}

static bool resize(void **block, size_t size) {
    int error = errno;
    bool resized = mp_native_resize(served, block, size);
    errno = error;
    return resized;
}

static void release(void *block) {
    int error = errno;
    mp_native_free(served, block);
    errno = error;
}

static void trim(void) {
    int error = errno;
    mp_native_trim(served);
    errno = error;
}

static const mp_malloc_server server = {THRESHOLD, mp_page_map,    allocate, resize,
                                        release,   mp_native_size, trim};

const mp_malloc_server *mp_malloc_server_of(mp_pool *pool) {
    if (pool->debug) return NULL;
    if (!served) mp_pool_retain(served = pool);
    return &server;
}

const char *mp_malloc_serve(mp_pool *pool) {
    const char *(*entry)(const mp_malloc_server *) = dlsym(RTLD_DEFAULT, MP_PRELOAD_ENTRY);
    if (!entry) return "mempool's library was not preloaded";
    return mp_malloc_server_of(pool) ? entry(&server) : "MEMPOOL_DEBUG checks arrays only";
}
