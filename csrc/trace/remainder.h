/* The resident memory that no block accounts for: other allocators' pages, shared memory, mapped
 * files and code. Its growth waits until a stack is caught causing more, and is then charged to
 * that. When it shrinks, the charge of that size is undone, or else the latest ones. */
#ifndef MP_TRACE_REMAINDER_H
#define MP_TRACE_REMAINDER_H

#include "trace/holdings.h"

/* One of malloc's small blocks is picked for about this many bytes, and stands for them. */
#define MP_SMALL_SAMPLE_BYTES (128 * MP_KIB)

/* Resident memory that is no line's. */
typedef struct {
    size_t earlier; /* from before the trace */
    size_t kept;    /* freed, but still with the pool or malloc */
    size_t tracer;
} mp_causes;

typedef struct {
    uint64_t time_ns;
    size_t resident, pool_bytes, tracer_bytes;
} mp_reading;

typedef struct {
    uint32_t site;
    size_t bytes;
} mp_charge;

/* A stack that was caught may take a few times as much again, for the growth that nobody sees. */
typedef struct {
    uint32_t site;
    size_t allowance;
    uint64_t caught_ns;
} mp_suspect;

enum { MP_SUSPECTS = 32 };

/* All zeros is a new one. */
typedef struct {
    mp_reading last;
    size_t highest_resident;
    mp_causes at_highest;
    size_t earlier, earlier_in_pool, earlier_tracer;
    size_t kept_by_pool, kept_by_malloc, small_bytes;
    ptrdiff_t gap;   /* resident memory less all that is accounted for */
    size_t waiting;  /* growth that is yet to be charged */
    size_t returned; /* shrinkage that is yet to be undone */
    size_t least_deficit;
    uint64_t deficit_since_ns;
    mp_suspect suspects[MP_SUSPECTS];
    unsigned catches;
    mp_charge *charges; /* one for each site, the last to be caught last */
    uint32_t count, capacity;
} mp_remainder;

/* Growth that waits for too long goes to the site `nobody`. Returns whether the remainder has been
 * most of the process's growth since the last reading. */
bool mp_remainder_read(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                       uint32_t nobody, const mp_reading *reading);
/* Charges up to `bytes` of what is waiting, and makes the site a suspect. */
void mp_remainder_charge(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                         uint32_t site, size_t bytes);

/* malloc keeps the memory of a small block that is freed, and uses it for a later one. */
static inline void mp_remainder_note_small(mp_remainder *remainder, bool is_freed) {
    if (is_freed) {
        remainder->small_bytes -= MP_SMALL_SAMPLE_BYTES;
        remainder->kept_by_malloc += MP_SMALL_SAMPLE_BYTES;
    } else {
        remainder->small_bytes += MP_SMALL_SAMPLE_BYTES;
        remainder->kept_by_malloc = mp_excess(remainder->kept_by_malloc, MP_SMALL_SAMPLE_BYTES);
    }
}

#endif
