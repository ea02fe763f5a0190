#include "malloc/native.h"

#include <errno.h>

#include "core/steps.h"
#include "host/host.h"
#include "os/os.h"

/* In case a call is itself waiting for a lock that an earlier handler of fork has taken. */
#define LONGEST_FORK_WAIT_NS 1000000000L

/* ---- The gate. A thread that forks holds the pools' locks while it waits for stdio's, whose
 * holder may be in malloc. So it first closes the gate, and waits for those inside to leave. ----
 */

/* Each side stores its own and then loads the other's, so they are sequentially consistent. */
static atomic_uint calls_inside, forks;
static _Atomic(void *) postponed; /* the addresses of blocks to free: see link_of */

/* A hook on a system call, a handler of fork, or a driver may use malloc under a pool's lock. */
static bool pass_gate(void) {
    if (mp_this_thread.depth) return false;
    calls_inside++;
    if (forks) {
        calls_inside--;
        return false;
    }
    mp_step_inside();
    return true;
}

static void leave_gate(void) {
    mp_step_outside();
    calls_inside--;
}

static void close_gate(void) {
    forks++;
    for (int64_t end = mp_os_now_ns() + LONGEST_FORK_WAIT_NS; calls_inside && mp_os_now_ns() < end;)
        mp_os_yield();
}

static void open_gate_in_parent(void) {
    forks--;
}

static void open_gate_in_child(void) {
    calls_inside = 0;
    forks = 0;
}

static void register_fork_handlers(void) {
    pthread_atfork(close_gate, open_gate_in_parent, open_gate_in_child);
}

void mp_native_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
}

/* ---- Blocks ---- */

/* Of a slot, that is its slab's. */
static MP_ALWAYS_INLINE mp_extent *extent_of_live(const void *address) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    mp_slab *slab = mp_slab_in(entry);
    mp_extent *extent = slab ? slab->extent : (mp_extent *)entry;
    bool is_live = slab ? mp_slab_live_tag(slab, address) != NULL
                        : entry != MP_FREED_ENTRY && !extent->is_idle && extent->address == address;
    if (!MP_LIKELY(is_live)) mp_os_abort(MP_BAD_FREE_MESSAGE);
    return extent;
}

/* The depth of the stack tells apart most paths that end in one wrapper, such as `new`. A thread's
 * descriptor is at the base of its stack, so workers that run the same code agree. */
static MP_ALWAYS_INLINE uint64_t place_of(const void *caller) {
    uintptr_t depth = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)pthread_self();
    return (uintptr_t)caller + (depth / 16 << (64 - MP_DEPTH_BITS));
}

static MP_ALWAYS_INLINE void *report_native_allocation(void *address, size_t size,
                                                       size_t old_size) {
    const mp_observer *observer = mp_current_observer;
    if (observer && observer->native_allocated && address)
        observer->native_allocated(address, size, old_size);
    return address;
}

static MP_ALWAYS_INLINE void report_native_free(void *address) {
    const mp_observer *observer = mp_current_observer;
    if (observer && observer->native_freed) observer->native_freed(address);
}

static MP_NEVER_INLINE void *allocate_locked(mp_pool *pool, const mp_demand *demand) {
    if (demand->alignment > MP_MAX_ALIGNMENT || !pass_gate()) return NULL;
    int error = errno;
    enter(pool);
    block taken = take(pool, demand, 0);
    leave(pool, demand->size);
    leave_gate();
    errno = error;
    return prepare(pool, &taken, demand->zeroed);
}

void *mp_native_alloc(mp_pool *pool, size_t size, size_t alignment, bool zeroed,
                      const void *caller) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (mp_this_thread.depth) return NULL;
    uint64_t place = place_of(caller);
    mp_extent *extent = NULL;
    if (cache && alignment <= MP_ALIGNMENT && size <= MP_MAX_SIZE) {
        if (mp_shard_enter(&cache->shard, &pool->ledger))
            extent = mp_thread_cache_take_block(cache, size, place, true);
        mp_shard_leave(&cache->shard);
    }
    if (extent) return report_native_allocation(prepare_cached(pool, extent, zeroed), size, 0);
    mp_demand demand = {size, alignment, .zeroed = zeroed, .native = true, .caller = place};
    return report_native_allocation(allocate_locked(pool, &demand), size, 0);
}

static block block_of(mp_extent *extent) {
    return (block){.address = extent->address, .size = extent->requested, .made.extent = extent};
}

/* Inside the gate. An extension may take over an array's data and give it to `free`, which works
 * under NumPy's own allocator. */
static void free_now(mp_extent *extent, void *address) {
    mp_pool *pool = mp_pool_of(extent->heap);
    if (!extent->is_native) {
        mp_free(pool, address);
        return;
    }
    block dead = block_of(extent);
    enter(pool);
    give(pool, &dead, NULL);
    leave(pool, dead.size);
}

/* A slot has no record of its own, and shares its page, which therefore is writable. */
static void **link_of(void *address) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    if (!mp_slab_in(entry)) return &((mp_extent *)entry)->next_postponed;
    mp_unpoison(address, sizeof address);
    return address;
}

static MP_NEVER_INLINE void free_locked(mp_extent *extent, void *address) {
    if (!pass_gate()) {
        void *first = postponed;
        do {
            *link_of(address) = first;
        } while (!atomic_compare_exchange_weak(&postponed, &first, address));
        return;
    }
    int error = errno;
    free_now(extent, address);
    for (void *next = postponed ? atomic_exchange(&postponed, NULL) : NULL; next;) {
        address = next;
        next = *link_of(address);
        free_now(extent_of_live(address), address);
    }
    leave_gate();
    errno = error;
}

void mp_native_free(mp_pool *pool, void *address) {
    mp_extent *extent = extent_of_live(address);
    mp_thread_cache *cache = mp_this_thread.cache;
    bool is_kept = false;
    if (MP_LIKELY(extent->is_native)) report_native_free(address);
    if (MP_LIKELY(extent->is_native) && cache && !mp_this_thread.depth) {
        mp_poison(address, extent->requested);
        is_kept = mp_shard_enter(&cache->shard, &pool->ledger) &&
                  mp_thread_cache_keep_block(cache, extent);
        mp_shard_leave(&cache->shard);
    }
    if (!is_kept) free_locked(extent, address);
}

/* A string that is built up piece by piece mostly grows within its last page. */
static MP_ALWAYS_INLINE bool grow_within_extent(mp_pool *pool, mp_extent *extent, size_t size) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache || extent->is_plain || extent->is_loose || size < extent->requested ||
        size > extent->range.end - (uintptr_t)extent->address)
        return false;
    bool is_open = mp_shard_enter(&cache->shard, &pool->ledger);
    if (is_open) extent->requested = size;
    mp_shard_leave(&cache->shard);
    if (is_open) mp_unpoison(extent->address, size);
    return is_open;
}

static MP_NEVER_INLINE bool resize_locked(mp_extent *extent, void **address, size_t size,
                                          uint64_t place) {
    if (!pass_gate()) return false;
    int error = errno;
    mp_pool *pool = mp_pool_of(extent->heap);
    bool resized;
    if (extent->is_native) {
        block found = block_of(extent);
        size_t larger = mp_max(size, found.size);
        mp_demand demand = {size, 1, .native = true, .grown = size > found.size, .caller = place};
        enter(pool);
        resized = mp_resize_block(pool, &found, &demand);
        leave(pool, larger);
        *address = found.address;
    } else {
        resized = mp_resize(pool, address, size) == MP_OK;
    }
    leave_gate();
    errno = error;
    return resized;
}

bool mp_native_resize(mp_pool *pool, void **address, size_t size, const void *caller) {
    mp_extent *extent = extent_of_live(*address);
    if (mp_this_thread.depth) return false;
    if (!extent->is_native) return resize_locked(extent, address, size, 0);
    size_t old_size = extent->requested;
    /* An observer's work for each piece would take several times as long as the append. */
    bool is_slight = (size ^ old_size) < old_size >> 7;
    if (is_slight && grow_within_extent(pool, extent, size)) return true;
    report_native_free(*address);
    bool resized = grow_within_extent(pool, extent, size) ||
                   resize_locked(extent, address, size, place_of(caller));
    report_native_allocation(*address, resized ? size : old_size, old_size);
    return resized;
}

size_t mp_native_size(const void *address) {
    const mp_extent *extent = extent_of_live(address);
    mp_slab *slab = mp_slab_of(address);
    return slab ? *mp_slab_live_tag(slab, address) - 1u : extent->requested;
}

void mp_native_trim(mp_pool *pool) {
    if (!pass_gate()) return;
    int error = errno;
    mp_pool_trim(pool);
    leave_gate();
    errno = error;
}

/* It takes no lock that a fork holds, and so needs no gate. */
void mp_native_note_frees(void) {
    if (mp_this_thread.depth) return;
    int error = errno;
    mp_step_inside();
    mp_host_note_frees();
    mp_step_outside();
    errno = error;
}
