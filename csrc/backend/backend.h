/* One kind of memory, as a pool sees it. A back end knows nothing of pools. */
#ifndef MP_BACKEND_H
#define MP_BACKEND_H

#include <stdbool.h>

#include "backend/sizes.h"

/* The unit in which addresses are reserved and memory is moved: one huge page. */
#define MP_GRANULE (2 * MP_MIB)

typedef struct mp_backend mp_backend;
struct mp_backend {
    size_t page_size;   /* the unit in which memory is released */
    size_t memory_size; /* what the device, or our share of it, can hold */

    /* Addresses, in granules. Reserved ranges are vacant: they hold no memory, and read as zero.
     * `reserve` returns 0 on failure. */
    uintptr_t (*reserve)(const mp_backend *, size_t size);
    bool (*unreserve)(const mp_backend *, mp_range);
    size_t (*address_limit)(const mp_backend *); /* SIZE_MAX where addresses cost nothing */
    bool (*would_grant)(const mp_backend *, size_t size);

    /* Makes `pages` vacant. `vacant` is the whole vacant range that they then lie in. */
    bool (*release)(const mp_backend *, mp_range pages, mp_range vacant);
    /* Puts one granule's memory under another address. The source must then be released. */
    bool (*move)(const mp_backend *, uintptr_t to, uintptr_t from);

    void (*copy)(const mp_backend *, void *to, const void *from, size_t size);
    void (*fill)(const mp_backend *, void *to, int byte, size_t size);

    /* Blocks straight from the system's own allocator. */
    void *(*allocate)(const mp_backend *, size_t size, size_t alignment);
    void (*deallocate)(const mp_backend *, void *block);
};

#endif
