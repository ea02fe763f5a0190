/* One kind of memory, as a pool sees it. A back end knows nothing of pools. */
#ifndef MP_BACKEND_H
#define MP_BACKEND_H

#include <stdbool.h>

#include "os/sizes.h"

/* The unit in which addresses are reserved and memory is moved: one huge page. */
#define MP_GRANULE (2 * MP_MIB)

/* A device's queue of work. */
typedef struct {
    uint64_t id; /* never reused, unlike the handle */
    void *handle;
    enum {
        MP_STREAM_DEFAULT,  /* always there, so an event can be recorded when one is needed */
        MP_STREAM_HELD,     /* kept alive until its blocks are freed, but perhaps no longer */
        MP_STREAM_BORROWED, /* someone else's: the handle is good only while it is current */
    } kind;
} mp_stream;

/* The work that may still be using a pool's free blocks. NULL if there is none. */
typedef struct mp_pending mp_pending;

typedef struct mp_backend mp_backend;
struct mp_backend {
    size_t page_size;   /* the unit in which memory is released */
    size_t memory_size; /* what the device, or our share of it, can hold */
    /* Vacant addresses read as zero, and gain memory when touched. Otherwise a driver owns the
     * memory: calls are dear, and cannot be made in the background or after fork. */
    bool demand_paged;

    /* Blocks straight from the system's own allocator. NULL on failure. */
    void *(*allocate)(const mp_backend *, size_t size);
    void (*deallocate)(const mp_backend *, void *block);

    /* Addresses, in granules; `reserve` is NULL if they cannot be had without memory, and returns
     * 0 on failure. Reserved ranges are vacant: they hold no memory. */
    uintptr_t (*reserve)(const mp_backend *, size_t size);
    bool (*unreserve)(const mp_backend *, mp_range); /* any pages, if demand-paged */
    size_t (*address_limit)(const mp_backend *); /* SIZE_MAX where addresses cost nothing */
    /* Makes `pages` vacant. `vacant` is the whole vacant range that they then lie in. */
    bool (*release)(const mp_backend *, mp_range pages, mp_range vacant);

    /* Demand-paged memory only. `move` puts one granule's memory under another address, after
     * which the source must be released. */
    bool (*would_grant)(const mp_backend *, size_t size);
    bool (*move)(const mp_backend *, uintptr_t to, uintptr_t from);

    /* A driver's memory only. `commit` backs all of the vacant `pages`, or none. */
    bool (*commit)(const mp_backend *, mp_range pages);
    size_t (*available)(const mp_backend *);

    /* Devices with streams only. `note_free` adds a stream's work so far to `pending`. `await`
     * makes a stream, or given NULL this thread, wait for all that is pending. */
    void (*note_free)(const mp_backend *, mp_pending **pending, const mp_stream *);
    bool (*await)(const mp_backend *, mp_pending **pending, const mp_stream *);
};

#endif
