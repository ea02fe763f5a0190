/* The state of one host pool. The pool's lock guards it, and one file writes each part. */
#ifndef MP_HOST_HEAP_H
#define MP_HOST_HEAP_H

#include "core/page_map.h"
#include "host/addresses.h"
#include "host/cache.h"
#include "host/credit.h"

typedef struct {
    mp_credit credit;         /* credit.c */
    mp_cache cache;           /* cache.c */
    mp_addresses addresses;   /* addresses.c */
    unsigned stagger;         /* place.c */
    mp_map_entry *spare_leaf; /* core/page_map.c */
} mp_host_heap;

static inline mp_host_heap *mp_host_of(const mp_heap *heap) {
    return heap->state;
}

#endif
