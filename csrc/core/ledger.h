/* Statistics and the limit, exact under threads, with no atomic read-modify-write on the fast
 * path.
 *
 * A ledger counts for a pool, a device or the whole process, and reports to the next of these.
 * A busy thread opens a tab with one pool's ledger. It adds the bytes that it frees to the tab's
 * credit, and allocates from that credit, touching nothing shared. For every ledger
 *
 *     charged = live bytes + the credit of open tabs <= peak
 *
 * so spending credit never sets a new peak or passes the limit. Whatever might do either, or
 * needs exact figures, first closes the other threads' tabs. */
#ifndef MP_LEDGER_H
#define MP_LEDGER_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "core/pool.h"

typedef struct mp_ledger {
    mp_stats counts; /* `current_usage` holds the bytes charged; the pool knows reserved bytes */
    size_t limit;    /* of a pool's ledger; changed under the pool's lock too */
    struct mp_ledger *parent;
} mp_ledger;

typedef struct mp_tab {
    _Atomic(mp_ledger *) ledger; /* NULL while closed */
    atomic_bool busy;            /* the owner is between enter and leave */
    bool needs_fence;            /* the kernel cannot fence the owner for us */
    size_t credit;
    size_t allocations, allocated, deallocations, deallocated, fills;
    mp_ledger *closed_ledger; /* what `ledger` was, while another thread closes the tab */
    LIST_ENTRY(mp_tab) among_open;
} mp_tab;

/* The owner's half of a lock biased toward it: whoever closes the tab clears `ledger`, fences
 * every thread, and waits until `busy` is false. Leave even if entering returned false. */
static inline bool mp_tab_enter(mp_tab *tab, const mp_ledger *ledger) {
    if (__builtin_expect(tab->needs_fence, 0)) atomic_store(&tab->busy, true);
    else atomic_store_explicit(&tab->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load(&tab->ledger) == ledger;
}

static inline void mp_tab_leave(mp_tab *tab) {
    atomic_store_explicit(&tab->busy, false, memory_order_release);
}

/* Only for blocks that reuse memory, and within the tab's credit. */
static inline void mp_tab_spend(mp_tab *tab, size_t size, bool filled) {
    tab->credit -= size;
    tab->allocations++;
    tab->allocated += size;
    tab->fills += filled;
}

static inline void mp_tab_refund(mp_tab *tab, size_t size) {
    tab->credit += size;
    tab->deallocations++;
    tab->deallocated += size;
}

void mp_ledgers_initialize(void);
/* The ledger of a device, or given NULL of the process. NULL if there is no memory for it. */
mp_ledger *mp_ledger_of(const mp_backend *backend);

/* Below, `own` is the calling thread's tab, or NULL. These need the pool's lock, so that
 * nothing else is charged between admitting a request and recording it. */
void mp_ledger_open_tab(mp_ledger *ledger, mp_tab *own);
bool mp_ledger_admits(mp_ledger *ledger, mp_tab *own, size_t more);
void mp_ledger_set_limit(mp_ledger *ledger, mp_tab *own, size_t limit);
/* Adds `change` to the counts. Usage follows from its totals. Events that allocate nothing may
 * be recorded without the pool's lock. */
void mp_ledger_record(mp_ledger *ledger, mp_tab *own, const mp_stats *change);

void mp_ledgers_close_tabs(mp_tab *own);
void mp_ledgers_close_own_tab(mp_tab *own);
mp_stats mp_ledger_read(mp_ledger *ledger, mp_tab *own);
void mp_ledger_reset(mp_ledger *ledger, mp_tab *own);
void mp_ledgers_reset_devices(mp_tab *own);

/* The last lock in the order that state.h gives. Held across fork. */
void mp_ledgers_lock(void);
void mp_ledgers_unlock(void);

#endif
