/* Memory from the driver. A growth stands where CuPy's pool would have called cudaMalloc, and is
 * one segment of the pool's space. It is a plain block, or reserved addresses with pieces of memory
 * mapped under them. Idle pieces can be given back and mapped again while the addresses stay. */
#ifndef MP_GROWTHS_H
#define MP_GROWTHS_H

#include "device/cuda.h"

typedef struct {
    mp_range range;
    bool is_plain;
    size_t hollow;      /* the bytes of `range` that have no memory under them */
    uint8_t granules[]; /* the state of each, unless it is plain */
} mp_growth;

/* Plain if it may not be mapped, or the driver will not. NULL on failure. */
mp_growth *mp_growth_create(const mp_cuda *device, size_t size, bool may_map);
/* The bytes that would have to be mapped before `part` could be used. */
size_t mp_growth_missing(const mp_growth *growth, mp_range part);
/* On failure, some of them may have been mapped. */
bool mp_growth_fill(const mp_cuda *device, mp_growth *growth, mp_range part);
/* Whether any mapped piece lies wholly within `part`. */
bool mp_growth_can_hollow(const mp_growth *growth, mp_range part);

/* These give back those pieces, and everything. No queued work may be using a piece. */
void mp_growth_hollow(const mp_cuda *device, mp_growth *growth, mp_range part);
void mp_growth_destroy(const mp_cuda *device, mp_growth *growth);

#endif
