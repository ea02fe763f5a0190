#include <Python.h>

#include "raw_allocator.h"

#include "os/os.h"

#if defined(__GLIBC__) && MP_OS_LINUX

#include <dlfcn.h>

#include "attached_thread.h"
#include "host/host.h"
#include "malloc/serve.h"

/* Both are set before the hook is, and never again. */
static PyMemAllocatorEx next;
static const mp_malloc_server *server;
/* Sequentially consistent. Either value is safe to act on, so readers need no more. */
static atomic_size_t threshold = SIZE_MAX;

static bool is_served(const void *block) {
    return mp_page_map_get(server->page_map, block);
}

/* Without the preload, this is all that the janitor hears of malloc. And a thread that holds the
 * GIL may start another, which one that is inside malloc may not. */
static void note_call(size_t size) {
    if (mp_is_time_to_note_frees() || size >= server->threshold) server->note_frees();
    if (mp_host_wants_janitor() && mp_attached_thread()) {
        int error = errno;
        mp_host_start_janitor();
        errno = error;
    }
}

static void *serve(size_t size, bool zeroed) {
    note_call(size);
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
    if (is_served(block)) {
        server->release(server->pool, block);
    } else {
        next.free(context, block);
    }
    note_call(0);
}

static void *next_malloc(size_t size) {
    return next.malloc(next.ctx, size);
}

/* Any other block stays where it is: its size is unknown, since Python may not be using malloc. */
static void *raw_realloc(void *context, void *block, size_t size) {
    if (is_served(block)) return mp_realloc_served(server, block, size, NULL, next_malloc);
    return block ? next.realloc(context, block, size) : raw_malloc(context, size);
}

/* Whoever hooked the allocator before us, as tracemalloc does, may later put back what they found,
 * and our blocks would then go to the C library. */
static bool is_pythons_own(const PyMemAllocatorEx *allocator) {
    return !allocator->ctx && mp_are_in_one_library(allocator->free, PyMem_RawFree);
}

void mp_watch_raw_allocator(mp_pool *pool) {
    if (server) return;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &next);
    server = is_pythons_own(&next) ? mp_malloc_server_of(pool) : NULL;
    if (!server) return;
    /* A thread that finds the hook finds those two. */
    atomic_thread_fence(memory_order_release);
    /* Other threads may see a mixture of the two tables, which is safe until the threshold falls.
     */
    PyMemAllocatorEx hook = {NULL, raw_malloc, raw_calloc, raw_realloc, raw_free};
    PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &hook);
}

void mp_serve_raw_allocator(bool wanted) {
    threshold = wanted && server ? server->threshold : SIZE_MAX;
}

#else

void mp_watch_raw_allocator(mp_pool *pool) {}
void mp_serve_raw_allocator(bool wanted) {}

#endif
