/* The pool: a caching allocator for one device. Every function is safe on any thread and after
 * fork, reports failure by its result, and never prints. */
#ifndef MP_POOL_H
#define MP_POOL_H

#include "core/backend.h"

#define MP_ALIGNMENT ((size_t)64) /* of every block */
#define MP_DEVICE_ALIGNMENT ((size_t)512)
#define MP_MAX_ALIGNMENT MP_GIB
#define MP_MAX_SIZE ((size_t)1 << 46) /* larger requests fail at once */
#define MP_NO_LIMIT SIZE_MAX

typedef struct mp_pool mp_pool;

typedef enum {
    MP_OK,
    MP_NO_MEMORY, /* past the limit, or refused by the system */
    MP_FOREIGN,   /* the pool has handed out no such block */
    MP_NOT_LIVE,  /* nor has anyone else: the address is among the pool's blocks */
} mp_status;

/* For callers that cannot report MP_NOT_LIVE, and so abort. */
#define MP_BAD_FREE_MESSAGE "mempool: double free or invalid pointer\n"

/* Usage is in bytes as requested. A resize counts as one deallocation and one allocation. */
typedef struct {
    size_t allocation_count, deallocation_count;
    size_t current_usage, peak_usage;
    size_t total_allocated, total_deallocated;
    size_t memcpy_count, memset_count;
    size_t reserved_bytes, cached_bytes;
    size_t reuse_count, failure_count;
} mp_stats;

/* What the statistics leave out: malloc's requests, and idle memory given back to the system. */
typedef struct {
    size_t native_count, native_reuse_count, returned_bytes;
} mp_traffic;

/* Optional, and done on first use otherwise. It is quickest before the process has threads. */
void mp_initialize(void);

/* Makes host pools created from now on look for overruns, writes after free and double frees.
 * `report` is called with a pool's lock held. Blocks are examined when freed, on leaving the
 * quarantine, by mp_pool_check, and by mp_debug_verify_all. */
typedef void (*mp_reporter)(const char *message);
void mp_enable_debug(mp_reporter report);
void mp_debug_verify_all(void);

/* A pool starts with one reference, and its blocks die with the last. NULL on failure. */
mp_pool *mp_pool_create(const mp_backend *backend);
/* One that takes whole blocks from a driver's own allocator, and maps nothing. */
mp_pool *mp_pool_create_unmapped(const mp_backend *backend);
const mp_backend *mp_pool_backend(const mp_pool *pool);
void mp_pool_retain(mp_pool *pool);
void mp_pool_release(mp_pool *pool);

/* For host and pinned memory. NULL on failure. `alignment` is a power of two. */
void *mp_alloc(mp_pool *pool, size_t size);
void *mp_alloc_zeroed(mp_pool *pool, size_t size);
void *mp_alloc_aligned(mp_pool *pool, size_t size, size_t alignment);
/* On failure the block and its contents are as they were. */
mp_status mp_resize(mp_pool *pool, void **block, size_t size);
mp_status mp_free(mp_pool *pool, void *block);
/* The same, and quicker if the size is right. */
mp_status mp_free_sized(mp_pool *pool, void *block, size_t likely_size);

/* For a driver's memory. A block is freed to the stream that it was allocated on. The try fails,
 * uncounted, if it would have to ask the driver for memory or wait for the pool. */
void *mp_alloc_on(mp_pool *pool, size_t size, size_t alignment, mp_stream stream);
void *mp_try_alloc_on(mp_pool *pool, size_t size, mp_stream stream);
/* For any block of a driver's pool. It calls no driver. `heir` is 0, or another owner for it. */
void mp_free_without_waiting(mp_pool *pool, void *block, mp_stream heir);

bool mp_pool_owns(mp_pool *pool, const void *address);
/* A host pool's limit is on live bytes, and that of a driver's pool on the bytes that it holds. */
size_t mp_pool_limit(mp_pool *pool);
void mp_pool_set_limit(mp_pool *pool, size_t limit);
/* Gives cached memory back to the system, and returns how much. */
size_t mp_pool_trim(mp_pool *pool);
/* NULL, or the first invariant found broken. */
const char *mp_pool_check(mp_pool *pool);

/* Hears of every pool's blocks, on the calling thread and with no lock held. An address is
 * reported freed before it can be reported allocated again. Addresses that the observer has not
 * seen may be reported too. A resize is a call of `freed` and then of `allocated`, whose
 * `old_size` is otherwise 0. */
typedef struct {
    void (*allocated)(const mp_backend *backend, void *block, size_t size, size_t old_size);
    void (*freed)(const mp_backend *backend, void *block);
    void (*refused)(const mp_backend *backend, size_t size);
    /* May be NULL. Called inside malloc and free, so with any of the program's locks held. Growth
     * in place is reported only in steps of about a hundredth. */
    void (*native_allocated)(void *block, size_t size, size_t old_size);
    void (*native_freed)(void *block);
} mp_observer;

/* NULL stops it, but calls that have begun may still arrive. */
void mp_observe(const mp_observer *observer);

/* Counts the caller's copies and fills for `pool`, which may be NULL, and for its device. */
void mp_count_transfers(const mp_backend *backend, mp_pool *pool, size_t copies, size_t fills);

/* A reset keeps current usage, and lowers the peak to it. */
mp_stats mp_pool_stats(mp_pool *pool);
/* Only `reserved_bytes` and `cached_bytes`. It never waits for a driver's pool: while that is busy,
 * they are as they last were. */
mp_stats mp_pool_memory(mp_pool *pool);
size_t mp_pool_count_cached(mp_pool *pool); /* separate free ranges that hold memory */
void mp_pool_reset_stats(mp_pool *pool);
/* Over all pools, past and present, of one device or, given NULL, of every device. */
mp_stats mp_device_stats(const mp_backend *backend);
void mp_reset_all_stats(void);
/* That one figure, without pausing other threads; what their caches hold for malloc is left out. */
size_t mp_device_reserved_bytes(const mp_backend *backend);
/* The same, with every block of malloc's callers. */
size_t mp_device_held_bytes(const mp_backend *backend);
size_t mp_native_bytes(void);     /* live blocks of malloc's callers, in all pools */
mp_traffic mp_host_traffic(void); /* of the present host pools, since the last reset */

#endif
