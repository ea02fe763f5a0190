#include "host/host.h"

#include <stdlib.h>

#include "core/state.h"
#include "host/host_heap.h"
#include "host/janitor.h"
#include "host/prefault.h"
#include "os/os.h"

/* Guards nothing else, so any order will do. */
static _Atomic mp_huge_pages huge_pages = MP_HUGE_ALLOWED;

void mp_host_set_huge_pages(mp_huge_pages mode) {
    huge_pages = mode;
}
mp_huge_pages mp_host_huge_pages(void) {
    return huge_pages;
}

static uint64_t (*_Atomic call_site_reader)(
    void); /* sequentially consistent, which publishes its state */

void mp_host_set_call_site_reader(uint64_t (*reader)(void)) {
    call_site_reader = reader;
}

/* The depth of the stack tells most paths through C code apart. A thread's descriptor is at the
 * base of its stack, so workers that run the same code agree. */
uint64_t mp_host_call_site(void) {
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)pthread_self() +
           (call_site_reader ? call_site_reader() : 0);
}

/* ---- The back end ---- */

static uintptr_t reserve(const mp_backend *host, size_t size) {
    return mp_os_reserve(size, MP_GRANULE);
}

static bool unreserve(const mp_backend *host, mp_range pages) {
    mp_prefault_cancel(pages);
    return mp_os_unmap(pages);
}

static size_t address_limit(const mp_backend *host) {
    return mp_os_address_limit();
}

/* Vacant memory never has huge pages, whatever the system's default: one touch would cost a whole
 * granule, and the kernel would in time fill the holes that we made. */
static bool commit(const mp_backend *host, mp_range granules) {
    if (!mp_os_commit(granules)) return false;
    mp_paging_set(granules, false);
    return true;
}

static bool discard(mp_range pages, mp_range owned) {
    if (!mp_length(pages)) return true;
    mp_paging_set(mp_overlap(mp_outer(pages, MP_GRANULE), owned), false);
    return mp_os_discard(pages);
}

/* Granules that fall wholly vacant are mapped anew. That frees their page tables, which would bar
 * huge pages later, and lets the kernel merge the mappings that moves had split. It comes last, so
 * that after a failure all the pages can still be used. */
static bool release(const mp_backend *host, mp_range pages, mp_range vacant, mp_range owned) {
    mp_prefault_cancel(pages);
    mp_range granules = mp_outer(pages, MP_GRANULE),
             emptied = mp_overlap(granules, mp_inner(vacant, MP_GRANULE));
    bool has_advice = mp_length(granules) == MP_GRANULE &&
                      mp_length(mp_overlap(vacant, granules)) > mp_length(pages);
    if (!mp_length(emptied)) return has_advice ? mp_os_discard(pages) : discard(pages, owned);
    return discard((mp_range){pages.start, emptied.start}, owned) &&
           discard((mp_range){emptied.end, pages.end}, owned) && mp_os_decommit(emptied);
}

static void *allocate(const mp_backend *host, size_t size) {
    return malloc(size);
}

static void deallocate(const mp_backend *host, void *block) {
    free(block);
}

/* ---- The policy ---- */

static mp_extent *find(mp_heap *heap, const void *address) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    mp_extent *block = mp_slab_in(entry) ? mp_slab_in(entry)->extent : (mp_extent *)entry;
    return block && block->heap == heap ? block : NULL;
}

static void destroy(mp_heap *heap) {
    MP_FOR_EACH(mp_extent, first, &heap->space.segments, in_segments)
        for (const mp_extent *extent = first; extent; extent = extent->after)
            if (extent->state == MP_LIVE) mp_page_map_set(extent->address, 0, NULL);
    mp_thin_destroy(heap);
    mp_placeholders_drop(&mp_host_of(heap)->placeholders);
    mp_page_map_drop_spare(mp_host_of(heap)->spare_leaf);
}

static const mp_policy policy = {
    .state_size = sizeof(mp_host_heap),
    .is_local = true,
    .take = mp_host_take,
    .prepare = mp_host_prepare,
    .find = find,
    .give = mp_host_give,
    .resize = mp_host_resize,
    .copy = mp_host_copy,
    .trim = mp_host_trim,
    .tend = mp_host_tend,
    .destroy = destroy,
};

static mp_backend backend = {
    .policy = &policy,
    .allocate = allocate,
    .deallocate = deallocate,
    .reserve = reserve,
    .unreserve = unreserve,
    .address_limit = address_limit,
    .commit = commit,
    .release = release,
};

/* ---- Fork. The core's handlers run inside these. Python finds no thread of ours to warn about,
 * and neither process needs one until it next calls a pool. ---- */

static void before_fork(void) {
    mp_service_suspend(&mp_janitor);
    mp_service_suspend(&mp_prefault_service);
}

static void unwatch_pools(void) {
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (pool->heap.policy != &policy) continue;
        mp_lock(pool);
        mp_host_of(&pool->heap)->watched = false;
        pool->heap.needs_tending = true;
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
}

static void after_fork_in_parent(void) {
    unwatch_pools();
    mp_service_resume(&mp_janitor);
    mp_service_resume(&mp_prefault_service);
}

static void reset_services(void) {
    mp_service_reset(&mp_janitor);
    mp_prefault_reset();
    unwatch_pools();
}

static void initialize(void) {
    backend.page_size = mp_os_page_size();
    backend.memory_size = mp_os_memory_size();
    mp_os_huge_page_size(); /* reads the system's settings now, and not on a thread of ours */
    mp_os_show_malloc(1);   /* Beneath another allocator, glibc's has yet to start, and two threads
                               must not start it. */
    mp_initialize();
    reset_services();
    pthread_atfork(before_fork, after_fork_in_parent, reset_services);
}

const mp_backend *mp_host_backend(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    return &backend;
}
