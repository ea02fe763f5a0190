/* Decides which requests get warm or huge pages.
 *
 * Such pages are the pool's speed. They are also its only way to use more memory than stock: a
 * block that is barely written and long kept would have cost stock almost nothing. A request does
 * not say which kind it is, but a line of a program nearly always treats its blocks alike. So each
 * calling site has credit, which it earns by filling blocks of fresh pages. The choice is made as a
 * block is handed out, and is never taken back.
 *
 * The pool's lock guards it all, but for mp_credit_covers. */
#ifndef MP_CREDIT_H
#define MP_CREDIT_H

#include "core/heap.h"

typedef struct mp_site mp_site;

/* All zeros is the start. */
typedef struct {
    mp_site *sites;        /* mapped when first needed */
    size_t unproven_bytes; /* on credit to sites that have passed no audit */
    uint32_t epoch;        /* credit from an earlier one has lapsed */
} mp_credit;

typedef struct {
    enum {
        MP_ON_CREDIT, /* warm or huge pages */
        MP_AUDIT,     /* fresh pages, as stock would give, to be counted later */
        MP_DECLINED,  /* the system's allocator is to serve it */
    } kind;
    mp_site *site;   /* may be NULL */
    size_t expected; /* the bytes that are likely to be written */
} mp_grant;

/* `used` is the bytes of the pool's live blocks. */
mp_grant mp_credit_ask(mp_credit *credit, const mp_demand *demand, size_t used);
/* The same, for a block that is to grow to the demand's size. */
mp_grant mp_credit_ask_to_grow(mp_credit *credit, mp_extent *block, const mp_demand *demand,
                               size_t used);
/* For a block of `size` bytes in the pool's own pages. One that grew although it was declined has
 * fresh pages, and is counted as if under audit. */
void mp_credit_charge(mp_credit *credit, mp_grant grant, mp_extent *block, size_t size);
/* Before a block shrinks to `size`. Returns whether most of it may hold no memory. */
bool mp_credit_shrink(mp_credit *credit, mp_extent *block, size_t size);
/* As a block is freed. Returns how many of its bytes were never written, if that is most of them,
 * and otherwise 0. */
size_t mp_credit_settle(mp_credit *credit, mp_extent *block);

/* Whether the calling site may have a block that has stayed on another's credit. It takes no lock,
 * and writes nothing. */
bool mp_credit_covers(const mp_credit *credit, const mp_extent *block, size_t size,
                      uint64_t caller);

/* A site may change its habits. After this, each must earn its credit again. */
void mp_credit_lapse(mp_credit *credit);
void mp_credit_destroy(mp_credit *credit);

#endif
