/* What differs between kinds of memory. host/ and device/ each fill in one table, and the core
 * never asks which it has. Calls hold the pool's lock unless they say otherwise. `take`, `give`
 * and `resize` may drop it for a while, but only for a loose block. */
#ifndef MP_POLICY_H
#define MP_POLICY_H

#include "core/extent.h"
#include "core/pool.h"

/* A caller of malloc is told by the address that it returns to, and in this many bits above that,
 * by the depth of its stack. */
enum { MP_DEPTH_BITS = 16 };

typedef struct {
    size_t size, alignment;
    bool zeroed;
    bool native;             /* for malloc's caller, not for an array */
    bool internal;           /* for the core, which needs just this size and will fill it */
    bool grown;              /* to replace a block that could not grow, and is likely to again */
    bool must_not_wait;      /* fail rather than call a driver */
    uint64_t caller;         /* 0 for an array */
    const mp_stream *stream; /* NULL unless it is for CuPy or on a device */
} mp_demand;

typedef struct {
    mp_extent *extent; /* NULL on failure */
    mp_range fresh;    /* a part that is known to read as zero */
    bool reused;       /* it took no new memory */
} mp_block;

typedef struct mp_policy {
    size_t state_size; /* of a heap's `state`, which starts zeroed */
    /* The memory is the process's own: a forked child keeps it, and the pool's lock is never held
     * for long. Its blocks are in the page map, and the core adds slabs and thread caches. */
    bool is_local;

    /* Sets the extent's `address` and `requested`. */
    mp_block (*take)(mp_heap *, const mp_demand *);
    /* With no lock held: whether a block from the thread's cache may serve this request. */
    bool (*may_reuse)(const mp_extent *, size_t size, uint64_t caller);
    /* With no lock held: zeroes a block that is about to be handed out. */
    void (*clear)(const mp_block *, size_t size);
    mp_extent *(*find)(mp_heap *, const void *address); /* the live extent handed out there */
    void (*give)(mp_heap *, mp_extent *, const mp_stream *);
    /* Resizes without copying, perhaps to a new `address`. False if it would rather not. */
    bool (*resize)(mp_heap *, mp_extent *, const mp_demand *);
    /* With no lock held: copies from a block that is about to be freed. */
    void (*copy)(const mp_block *to, mp_extent *from, size_t size);
    /* Gives back the cache, and if `addresses_too` every address that can be spared. */
    void (*trim)(mp_heap *, bool addresses_too);
    /* May be NULL. With no lock held, after a call that took the lock to deal in about this many
     * bytes. */
    void (*tend)(size_t bytes, bool is_inside_malloc);
    void (*destroy)(mp_heap *);
} mp_policy;

#endif
