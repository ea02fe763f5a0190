/* One kind of memory, as a pool sees it. */
#ifndef MP_BACKEND_H
#define MP_BACKEND_H

#include <stdbool.h>

#include "os/sizes.h"

/* The unit in which addresses are reserved and memory is moved: the commonest huge page. */
#define MP_GRANULE (2 * MP_MIB)

typedef uint64_t mp_stream; /* names a device's queue of work; never 0 */

/* Pages that are about to become vacant, and their surroundings. */
typedef struct {
    mp_range pages;
    mp_range vacant; /* the vacant range that they will be part of */
    mp_range owned;  /* as much of the granules that they touch as is ours */
    size_t others;   /* about how many holes the pool has already */
} mp_hole;

typedef struct mp_backend mp_backend;
struct mp_backend {
    const struct mp_policy *policy; /* how a pool manages this memory: see policy.h */
    size_t page_size;               /* the unit in which memory is released */
    size_t memory_size;             /* what the device, or our share of it, can hold */
    bool is_on_device;              /* and so takes none of the host's */

    /* Blocks straight from the system's own allocator. NULL on failure. */
    void *(*allocate)(const mp_backend *, size_t size);
    void (*deallocate)(const mp_backend *, void *block);

    /* For the host. Addresses, in granules; `reserve` returns 0 on failure. Reserved ranges are
     * vacant: they hold no memory. */
    uintptr_t (*reserve)(const mp_backend *, size_t size);
    bool (*unreserve)(const mp_backend *, mp_range);
    size_t (*address_limit)(const mp_backend *); /* SIZE_MAX where addresses cost nothing */
    bool (*release)(const mp_backend *, const mp_hole *);
};

#endif
