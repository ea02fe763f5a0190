/* The requests of one call, in order, and when each block died. Time counts requests, so request i
 * is born at time i. For one thread at a time. */
#ifndef MP_RECORDING_H
#define MP_RECORDING_H

#include <stdbool.h>

#include "core/table.h"

#define MP_NO_TICKET SIZE_MAX

typedef struct {
    size_t size;
    uint32_t died;  /* 0 if it outlived the call, or died on another thread */
    bool plannable; /* false if it must come from the pool, however short its life */
    bool sparse;    /* the caller's to set: it died partly unwritten */
} mp_request;

/* All zeros is an empty recording. A ticket is an index of `requests`. */
typedef struct {
    mp_request *requests;
    size_t count, capacity;
    mp_table sightings; /* the last request seen at each address */
    bool failed;        /* for lack of memory, so it is incomplete */
} mp_recording;

void mp_recording_clear(mp_recording *recording);
/* These two accept, and do nothing with, the MP_NO_TICKET that a failure returns. */
size_t mp_recording_add(mp_recording *recording, size_t size, bool plannable);
void mp_recording_place(mp_recording *recording, size_t ticket, const void *block);
/* The ticket of the live block at that address, or MP_NO_TICKET. */
size_t mp_recording_find(const mp_recording *recording, const void *block);

#endif
