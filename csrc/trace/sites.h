/* Call stacks, stored as one tree for each device. A site is a node: a whole stack. */
#ifndef MP_TRACE_SITES_H
#define MP_TRACE_SITES_H

#include "core/table.h"
#include "trace/growth.h"

enum { MP_MAX_STACK_DEPTH = 256, MP_MAX_SITES = 1 << 17 };

/* A place in a program is a number. This one, innermost, marks a block from malloc. */
#define MP_NATIVE_PLACE MP_NO_INDEX

typedef struct {
    unsigned depth;
    bool shortened;                      /* whether frames were left out */
    uint32_t places[MP_MAX_STACK_DEPTH]; /* innermost first */
} mp_call_stack;

typedef struct {
    size_t count, bytes;
} mp_amount;

/* The first three are of live blocks on the host. */
typedef struct {
    size_t count, written, unwritten, estimated;
} mp_holding;

typedef struct {
    uint32_t place;  /* MP_NO_INDEX at a root */
    uint32_t parent; /* an earlier site, or MP_NO_INDEX at a root */
    uint32_t device;
    mp_amount allocated, live; /* by exactly this stack */
    /* `at_peak` is what was live at the device's peak number `peak_number`. If the device has
     * had a later peak, the site has not changed since, and `live` is the figure. */
    mp_amount at_peak;
    uint64_t peak_number;
    mp_holding held, held_at_peak; /* likewise, at the peak of all holdings */
    uint64_t held_peak_number;
    size_t noted_bytes;   /* in the history */
    uint32_t last_change; /* the history's to use */
} mp_call_site;

/* All zeros is an empty forest. */
typedef struct {
    mp_call_site *items;
    uint32_t count, capacity;
    mp_table index; /* by parent and place */
    /* The last path found, outermost first. Neighbouring allocations share most of theirs. */
    uint32_t recent[MP_MAX_STACK_DEPTH];
} mp_sites;

static inline bool mp_site_is_native(const mp_call_site *site) {
    return site->place == MP_NATIVE_PLACE && site->parent != MP_NO_INDEX;
}

/* MP_NO_INDEX if there is no memory. */
uint32_t mp_sites_add_root(mp_sites *sites, uint32_t device);
/* Finds or adds the site of a stack. Once the tree is full this gives the innermost caller already
 * known, and sets `*shortened`. */
uint32_t mp_sites_locate(mp_sites *sites, uint32_t root, const mp_call_stack *stack,
                         bool *shortened);

#endif
