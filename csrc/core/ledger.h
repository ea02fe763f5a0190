/* Statistics and the limit, exact under threads, with no atomic read-modify-write on the fast
 * path.
 *
 * A ledger counts for a pool, a device or the whole process, and reports to the next of these.
 * A busy thread opens a shard of one pool's ledger: counters of its own. It adds the bytes that it
 * frees to the shard's credit, and allocates from that, touching nothing shared. For every ledger
 *
 *     charged = live bytes + the credit of open shards <= peak
 *
 * so spending credit never sets a new peak or passes the limit. Whatever might do either first
 * closes the other threads' shards. A reader only pauses them.
 *
 * A thread that has thus set a peak, with no limit, may overdraw until another thread needs the
 * ledger. Its shard is the only one open, so the overdraft shows exactly how far the peak rose. */
#ifndef MP_LEDGER_H
#define MP_LEDGER_H

#include <stdatomic.h>

#include "core/pool.h"
#include "os/compiler.h"
#include "os/list.h"

typedef struct mp_ledger {
    mp_stats counts; /* `current_usage` holds the bytes charged; the pool knows reserved bytes */
    size_t limit;    /* of a pool's ledger; changed under the pool's lock too */
    struct mp_ledger *parent;
} mp_ledger;

typedef struct mp_shard {
    _Atomic(mp_ledger *) ledger; /* NULL while closed */
    atomic_bool busy;            /* the owner is between enter and leave */
    bool needs_fence;            /* the kernel cannot fence the owner for us */
    bool may_overdraw;
    size_t credit, overdraft;
    size_t allocations, allocated, deallocations, fills; /* the bytes freed follow from the rest */
    /* What `ledger` was, while another thread closes or pauses the shard. */
    mp_ledger *closed_ledger;
    mp_link among_open;
} mp_shard;

/* The owner's half of a lock biased toward it: whoever closes the shard clears `ledger`, fences
 * every thread, and waits until `busy` is false. Leave even if entering returned false.
 *
 * Each side stores and then loads, so one must see the other's store. The kernel's fence orders the
 * owner's pair if the compiler has kept it in order; without that fence both are sequentially
 * consistent. Leaving releases what the owner wrote to whoever sees `busy` false. */
static inline bool mp_shard_enter(mp_shard *shard, const mp_ledger *ledger) {
    if (__builtin_expect(shard->needs_fence, 0))
        atomic_store(&shard->busy, true);
    else
        atomic_store_explicit(&shard->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load(&shard->ledger) == ledger;
}

static inline void mp_shard_leave(mp_shard *shard) {
    atomic_store_explicit(&shard->busy, false, memory_order_release);
}

static inline bool mp_shard_can_spend(const mp_shard *shard, size_t size) {
    return MP_LIKELY(shard->credit >= size) || shard->may_overdraw;
}

/* Only for blocks that reuse memory. */
static inline void mp_shard_spend(mp_shard *shard, size_t size, bool filled) {
    if (!MP_LIKELY(shard->credit >= size)) {
        shard->overdraft += size - shard->credit;
        shard->credit = size;
    }
    shard->credit -= size;
    shard->allocations++;
    shard->allocated += size;
    shard->fills += filled;
}

static inline void mp_shard_refund(mp_shard *shard, size_t size) {
    shard->credit += size;
    shard->deallocations++;
}

void mp_ledgers_initialize(void);
/* The ledger of a device, or given NULL of the process. NULL if there is no memory for it. */
mp_ledger *mp_ledger_of(const mp_backend *backend);

/* Below, `own` is the calling thread's shard, or NULL. These need the pool's lock, so that
 * nothing else is charged between admitting a request and recording it. */
void mp_ledger_open_shard(mp_ledger *ledger, mp_shard *own);
bool mp_ledger_admits(mp_ledger *ledger, mp_shard *own, size_t more);
void mp_ledger_set_limit(mp_ledger *ledger, mp_shard *own, size_t limit);
/* Adds `change` to the counts. Usage follows from its totals. Events that allocate nothing may
 * be recorded without the pool's lock. */
void mp_ledger_record(mp_ledger *ledger, mp_shard *own, const mp_stats *change);

void mp_ledgers_close_shards(mp_shard *own);
void mp_ledgers_close_own_shard(mp_shard *own);
void mp_ledger_reset(mp_ledger *ledger, mp_shard *own);
void mp_ledgers_reset_devices(mp_shard *own);

/* Between these, no thread is inside its shard, and reading changes nothing. */
void mp_ledgers_pause(mp_shard *own);
mp_stats mp_ledger_read(const mp_ledger *ledger, const mp_shard *own);
void mp_ledgers_resume(mp_shard *own);

/* The last lock in the order that state.h gives. Held across fork. */
void mp_ledgers_lock(void);
void mp_ledgers_unlock(void);

#endif
