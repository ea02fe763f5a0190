#include <Python.h>

#include "raw_allocator.h"

#include "os/os.h"

#if defined(__GLIBC__) && MP_OS_LINUX

#include <dlfcn.h>

#include "malloc/serve.h"

/* Both are set before the hook is, and never again. */
static PyMemAllocatorEx next;
static const mp_malloc_server *server;
/* Sequentially consistent. Either value is safe to act on, so readers need no more. */
static atomic_size_t threshold = SIZE_MAX;

static bool is_served(const void *block) {
    return mp_page_map_get(server->page_map, block);
}

static void *serve(size_t size, bool zeroed) {
    return size >= threshold ? server->allocate(server->pool, size, 1, zeroed, NULL) : NULL;
}

static void *raw_malloc(void *context, size_t size) {
    void *block = serve(size, false);
    return block ? block : next.malloc(context, size);
}

static void *raw_calloc(void *context, size_t count, size_t size) {
    void *block = serve(count * size, true); /* CPython has checked the product */
    return block ? block : next.calloc(context, count, size);
}

static void raw_free(void *context, void *block) {
    if (is_served(block))
        server->release(server->pool, block);
    else
        next.free(context, block);
}

/* Any other block stays where it is: its size is unknown, since Python may not be using malloc. */
static void *raw_realloc(void *context, void *block, size_t size) {
    if (!is_served(block))
        return block ? next.realloc(context, block, size) : raw_malloc(context, size);
    if (size >= server->threshold / 2 && server->resize(server->pool, &block, size, NULL))
        return block;
    void *moved = next.malloc(context, size);
    if (!moved) return NULL;
    memcpy(moved, block, mp_min(size, server->size_of(block)));
    server->release(server->pool, block);
    return moved;
}

/* Whoever hooked the allocator before us, as tracemalloc does, may later put back what they found,
 * and our blocks would then go to the C library. */
static bool is_pythons_own(const PyMemAllocatorEx *allocator) {
    return !allocator->ctx && mp_are_in_one_library(allocator->free, PyMem_RawFree);
}

void mp_serve_raw_allocator(mp_pool *pool) {
    if (pool && !server) {
        PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &next);
        if (!is_pythons_own(&next) || !(server = mp_malloc_server_of(pool))) return;
        atomic_thread_fence(
            memory_order_release); /* A thread that finds the hook finds those two. */
        /* Other threads may see a mixture of the two tables, which is safe until the threshold
         * falls. */
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &(PyMemAllocatorEx){NULL, raw_malloc, raw_calloc,
                                                                 raw_realloc, raw_free});
    }
    threshold = pool ? server->threshold : SIZE_MAX;
}

#else

void mp_serve_raw_allocator(mp_pool *pool) {}

#endif
