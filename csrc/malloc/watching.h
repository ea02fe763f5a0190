/* Part of preload.c: samples small blocks for a trace. These take the places of the next
 * allocator's functions, so that a process that is not traced pays nothing. */
#ifndef MP_WATCHING_H
#define MP_WATCHING_H

enum { BLOCK_OVERHEAD = 16 };

static _Atomic(const mp_malloc_watcher *) watcher;
static __typeof__(next_malloc) watched_malloc;
static __typeof__(next_calloc) watched_calloc;
static __typeof__(next_realloc) watched_realloc;
static __typeof__(next_free) watched_free;
static __typeof__(next_aligned_alloc) watched_aligned_alloc;
static __typeof__(next_posix_memalign) watched_posix_memalign;

static const atomic_uchar *filter; /* stored before the functions that read it */
static MP_THREAD_LOCAL size_t bytes_left;

static MP_ALWAYS_INLINE bool passes_over(size_t size) {
    if (!MP_LIKELY(size < bytes_left && size + BLOCK_OVERHEAD < bytes_left)) return false;
    bytes_left -= size + BLOCK_OVERHEAD;
    return true;
}

/* The remainder is carried over, so that every byte is as likely as any other to be picked. */
static MP_NEVER_INLINE void *pick(void *block, size_t size) {
    if (!block || size >= server->threshold) return block;
    size_t excess = mp_excess(size + BLOCK_OVERHEAD, bytes_left);
    size_t gap = watcher->picked(bytes_left ? block : NULL);
    bytes_left = mp_excess(gap, excess) + 1;
    return block;
}

static MP_NEVER_INLINE void *malloc_and_pick(size_t size) {
    return pick(watched_malloc(size), size);
}

static void *watch_malloc(size_t size) {
    return passes_over(size) ? watched_malloc(size) : malloc_and_pick(size);
}

static void *count_towards_sample(void *block, size_t size) {
    return passes_over(size) ? block : pick(block, size);
}

static MP_ALWAYS_INLINE bool may_be_picked(const void *block) {
    return atomic_load_explicit(&filter[mp_filter_index(block)], memory_order_relaxed);
}

static void *watch_calloc(size_t count, size_t size) {
    return count_towards_sample(watched_calloc(count, size), count * size);
}

static void *watch_realloc(void *block, size_t size) {
    if (block && may_be_picked(block)) watcher->freeing(block);
    return count_towards_sample(watched_realloc(block, size), size);
}

static MP_NEVER_INLINE void tell_and_free(void *block) {
    watcher->freeing(block);
    watched_free(block);
}

static void watch_free(void *block) {
    if (MP_LIKELY(!may_be_picked(block)))
        watched_free(block);
    else
        tell_and_free(block);
}

static void *watch_aligned_alloc(size_t alignment, size_t size) {
    return count_towards_sample(watched_aligned_alloc(alignment, size), size);
}

static int watch_posix_memalign(void **block, size_t alignment, size_t size) {
    int error = watched_posix_memalign(block, alignment, size);
    if (!error) count_towards_sample(*block, size);
    return error;
}

#define WATCH(name)                                       \
    do {                                                  \
        watched_##name = find_function(RTLD_NEXT, #name); \
        if (watched_##name) next_##name = watch_##name;   \
    } while (0)

EXPORTED void mempool_preload_watch_1(const mp_malloc_watcher *offered) {
    const mp_malloc_watcher *none = NULL;
    if (!server || !atomic_compare_exchange_strong(&watcher, &none, offered)) return;
    filter = offered->filter;
    WATCH(free);
    WATCH(realloc);
    WATCH(malloc);
    WATCH(calloc);
    WATCH(aligned_alloc);
    WATCH(posix_memalign);
}

#endif
