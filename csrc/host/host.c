/* Puts the parts of the host together as a back end and a policy. */
#include "host/host.h"

#include <stdlib.h>

#include "core/state.h"
#include "host/fault_cost.h"
#include "host/growth.h"
#include "host/host_heap.h"
#include "host/janitor.h"
#include "host/pages.h"
#include "host/place.h"
#include "host/prefault.h"
#include "host/retire.h"
#include "host/wakeup.h"
#include "os/libc_heap.h"
#include "os/os.h"
#include "os/sanitizer.h"

enum { TRAFFIC_PER_CALL = 512 }; /* so that many tiny blocks add up */

/* ---- The policy ---- */

static bool may_reuse(const mp_extent *block, size_t size, uint64_t caller) {
    return !mp_libc_might_map(size) &&
           mp_credit_covers(&mp_host_of(block->heap)->credit, block, size, caller);
}

static mp_extent *find(mp_heap *heap, const void *address) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    if (entry == MP_FREED_ENTRY) return NULL;
    mp_extent *block = mp_slab_in(entry) ? mp_slab_in(entry)->extent : (mp_extent *)entry;
    return block && block->heap == heap ? block : NULL;
}

static void trim(mp_heap *heap, bool addresses_too) {
    mp_cache_empty(heap);
    mp_addresses_release(heap, addresses_too);
}

static void tend(size_t bytes, bool is_inside_malloc) {
    mp_make_planned_fault();
    mp_libc_catch_up();
    mp_wakeup_note_traffic(bytes + TRAFFIC_PER_CALL);
    mp_wakeup_follow_up(is_inside_malloc);
}

static void destroy(mp_heap *heap) {
    mp_pool *pool = mp_pool_of(heap);
    mp_lock(pool);
    while (heap->loose.first)
        mp_host_give(heap, MP_ITEM(heap->loose.first, mp_extent, in_segments), NULL);
    mp_unlock(pool);
    mp_credit_destroy(&mp_host_of(heap)->credit);
    mp_page_map_drop_spare(mp_host_of(heap)->spare_leaf);
}

static const mp_policy policy = {
    .state_size = sizeof(mp_host_heap),
    .is_local = true,
    .take = mp_host_take,
    .may_reuse = may_reuse,
    .clear = mp_host_clear,
    .find = find,
    .give = mp_host_give,
    .resize = mp_host_resize,
    .copy = mp_host_copy,
    .trim = trim,
    .tend = tend,
    .destroy = destroy,
};

/* ---- The back end ---- */

static void *allocate(const mp_backend *host, size_t size) {
    return malloc(size);
}

static void deallocate(const mp_backend *host, void *block) {
    free(block);
}

static size_t address_limit(const mp_backend *host) {
    return mp_os_address_limit();
}

static mp_backend backend = {
    .policy = &policy,
    .allocate = allocate,
    .deallocate = deallocate,
    .reserve = mp_pages_reserve,
    .unreserve = mp_pages_unreserve,
    .address_limit = address_limit,
    .release = mp_pages_release,
};

static void start_afresh(void) {
    mp_prefault_reset();
    mp_wakeup_reset(mp_janitor_work);
}

static void initialize(void) {
    backend.page_size = mp_os_page_size();
    backend.memory_size = mp_os_memory_size();
    mp_os_huge_page_size(); /* reads the system's settings now, and not inside malloc */
    mp_libc_initialize();
    mp_initialize();
    start_afresh();
    /* The core's handlers run inside these. Python finds no thread of ours to warn about. */
    pthread_atfork(mp_wakeup_suspend, mp_wakeup_resume, start_afresh);
}

const mp_backend *mp_host_backend(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    return &backend;
}
