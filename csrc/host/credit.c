#include "host/credit.h"

#include <stdatomic.h>

#include "core/table.h"
#include "core/thread_cache.h"
#include "host/host.h"
#include "host/notes.h"
#include "os/libc_heap.h"
#include "os/os.h"

/* What a site has before its first audit. All such sites together have this much, and a 16th of
 * the bytes in use. */
#define FIRST_CREDIT (8 * MP_MIB)

enum {
    SITE_BITS = 12,
    WAYS = 4,            /* entries in which a site may be */
    MOST_UNAUDITED = 32, /* requests, after which even a modest site is audited */
    MOST_FAILURES = 7,   /* each of which quadruples the wait for the next audit */
    WHOLE = 16,          /* shares of a block are in sixteenths */
    NEARLY_WHOLE = 14,
};

typedef enum {
    UNPROVEN,
    SPARSE,      /* no more than the unproven have, and that only if it frees its blocks */
    HALF_FILLED, /* enough for temporaries, but not for a pile that would waste up to half */
    FILLED,      /* four times what it held, so that it is audited a logarithmic number of times */
} standing;

/* The atomics are relaxed. They are read without the lock, where a stale answer costs one block. */
struct mp_site {
    _Atomic uint64_t key; /* 0 if unused */
    size_t charged, limit;
    mp_extent *audited; /* the live block whose count is awaited */
    uint32_t blocks;    /* that refer to this entry */
    uint32_t epoch;
    uint16_t requests;   /* while unproven */
    uint16_t to_decline; /* before the next audit */
    uint8_t failures;    /* in a row */
    uint8_t share;       /* of a block that is likely to be written */
    _Atomic uint8_t standing;
};

#define TABLE_SIZE (sizeof(mp_site) << SITE_BITS)
#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

/* ---- Sites: the interpreter's stack, malloc's caller, and the size's power of two ---- */

/* Sequentially consistent, which publishes its state. */
static uint64_t (*_Atomic stack_reader)(void);

void mp_host_set_stack_reader(uint64_t (*reader)(void)) {
    stack_reader = reader;
}

/* The depth of the C stack changes as an interpreter specialises its code, so it is a last resort.
 */
static uint64_t key_of(size_t size, uint64_t caller) {
    uint64_t (*reader)(void) = stack_reader;
    uint64_t stack = reader ? reader() : 0;
    uint64_t place = (stack ? stack + (caller << MP_DEPTH_BITS) : caller) * MP_HASH_FACTOR;
    return ((place ^ place >> 32) + mp_log2(size | 1)) * MP_HASH_FACTOR | 1;
}

static mp_site *ways_of(const mp_credit *credit, uint64_t key) {
    return credit->sites + mp_round_down(key >> (64 - SITE_BITS), WAYS);
}

static mp_site *find(const mp_credit *credit, uint64_t key) {
    mp_site *ways = ways_of(credit, key);
    for (mp_site *site = ways; site < ways + WAYS; site++)
        if (LOAD(site->key) == key) return site;
    return NULL;
}

/* Takes over an entry that no block refers to. If there is none, two sites share one. */
static mp_site *add(mp_credit *credit, uint64_t key) {
    mp_site *ways = ways_of(credit, key);
    mp_site *site = NULL;
    for (unsigned way = 0; way < WAYS; way++) {
        mp_site *each = &ways[(key / 2 + way) % WAYS];
        if (!each->blocks && (!site || !LOAD(each->key))) site = each;
    }
    if (!site) return ways;
    STORE(site->key, key);
    STORE(site->standing, UNPROVEN);
    site->limit = FIRST_CREDIT;
    site->epoch = credit->epoch;
    site->requests = 0;
    site->to_decline = 0;
    site->failures = 0;
    site->share = WHOLE;
    return site;
}

static mp_site *site_of(mp_credit *credit, const mp_demand *demand) {
    if (!credit->sites) credit->sites = mp_os_map(TABLE_SIZE, mp_os_page_size());
    if (!credit->sites) return NULL;
    uint64_t key = key_of(demand->size, demand->caller);
    mp_site *site = find(credit, key);
    return site ? site : add(credit, key);
}

/* ---- Audits ---- */

static size_t unproven_bytes_of(const mp_site *site) {
    return LOAD(site->standing) < HALF_FILLED ? site->charged : 0;
}

static void set_charge(mp_credit *credit, mp_extent *block, size_t bytes) {
    mp_notes *notes = mp_notes_of(block);
    credit->unproven_bytes -= unproven_bytes_of(notes->site);
    notes->site->charged += bytes - notes->charged;
    credit->unproven_bytes += unproven_bytes_of(notes->site);
    notes->charged = bytes;
}

static void set_standing(mp_credit *credit, mp_site *site, standing found, size_t limit) {
    credit->unproven_bytes -= unproven_bytes_of(site);
    STORE(site->standing, found);
    credit->unproven_bytes += unproven_bytes_of(site);
    site->limit = limit;
    site->epoch = credit->epoch;
}

/* Counts the pages of an audited block: exactly what stock would have been charged. One that is
 * still live may be written later, so it is counted again when it is freed. Returns the bytes that
 * were never written. */
static size_t audit(mp_credit *credit, mp_extent *block, bool is_freed) {
    mp_notes *notes = mp_notes_of(block);
    mp_site *site = notes->site;
    size_t size = block->requested;
    size_t written = mp_os_written_bytes(mp_bytes_of(block), is_freed);
    unsigned share = (unsigned)(WHOLE * written / size);
    if (site->audited == block) site->audited = NULL;
    if (share >= WHOLE / 2) {
        notes->is_audited = false;
        set_charge(credit, block, size);
    }
    site->share = (uint8_t)(is_freed || share >= WHOLE / 2 ? share : WHOLE);
    if (share >= NEARLY_WHOLE) {
        set_standing(credit, site, FILLED, mp_max(4 * site->charged, FIRST_CREDIT));
        site->failures = 0;
        site->to_decline = 0;
    } else {
        bool is_half = share >= WHOLE / 2;
        size_t limit = is_half ? 3 * size : is_freed ? FIRST_CREDIT : 0;
        set_standing(credit, site, is_half ? HALF_FILLED : SPARSE, limit);
        site->failures = (uint8_t)mp_min(site->failures + 1u, MOST_FAILURES);
        site->to_decline = (uint16_t)(2 << 2 * site->failures);
    }
    return size - written;
}

/* ---- Requests ---- */

static bool has_credit(const mp_credit *credit, const mp_site *site, const mp_demand *demand,
                       size_t used) {
    standing found = LOAD(site->standing);
    if (site->charged + demand->size > site->limit) return false;
    if (found >= HALF_FILLED) return true;
    if (found == UNPROVEN && site->requests >= MOST_UNAUDITED) return false;
    /* Clearing warm pages that will not be written costs more than a new mapping does. */
    if (found == SPARSE && demand->zeroed && mp_libc_might_map(demand->size)) return false;
    return credit->unproven_bytes + demand->size <= FIRST_CREDIT + used / 16;
}

mp_grant mp_credit_ask(mp_credit *credit, const mp_demand *demand, size_t used) {
    size_t size = demand->size;
    if (demand->internal) return (mp_grant){MP_ON_CREDIT, NULL, size};
    mp_site *site = site_of(credit, demand);
    if (!site) return (mp_grant){MP_DECLINED, NULL, size};
    if (site->epoch != credit->epoch) {
        site->epoch = credit->epoch;
        site->limit = mp_min(site->limit, FIRST_CREDIT);
    }
    if (site->audited && !has_credit(credit, site, demand, used))
        audit(credit, site->audited, false);
    mp_grant grant = {MP_AUDIT, site, size / WHOLE * site->share};
    if (has_credit(credit, site, demand, used)) {
        grant.kind = MP_ON_CREDIT;
        site->requests += LOAD(site->standing) == UNPROVEN;
    } else if (site->to_decline) {
        grant.kind = MP_DECLINED;
        site->to_decline--;
    }
    return grant;
}

static void audit_if_awaited(mp_credit *credit, mp_extent *block) {
    const mp_site *site = mp_notes_of(block)->site;
    if (site && site->audited == block) audit(credit, block, false);
}

/* What it holds already is not counted twice. */
mp_grant mp_credit_ask_to_grow(mp_credit *credit, mp_extent *block, const mp_demand *demand,
                               size_t used) {
    audit_if_awaited(credit, block);
    size_t charged = mp_notes_of(block)->charged;
    if (charged) set_charge(credit, block, 0);
    mp_grant grant = mp_credit_ask(credit, demand, used);
    if (charged) set_charge(credit, block, charged);
    return grant;
}

static void leave_site(mp_credit *credit, mp_extent *block) {
    mp_notes *notes = mp_notes_of(block);
    if (!notes->site) return;
    set_charge(credit, block, 0);
    notes->site->blocks--;
    notes->site = NULL;
}

void mp_credit_charge(mp_credit *credit, mp_grant grant, mp_extent *block, size_t size) {
    mp_notes *notes = mp_notes_of(block);
    leave_site(credit, block);
    notes->site = grant.site;
    notes->is_audited = grant.site && grant.kind != MP_ON_CREDIT;
    if (!grant.site) return;
    grant.site->blocks++;
    if (grant.kind == MP_ON_CREDIT) set_charge(credit, block, size);
    if (grant.kind == MP_AUDIT) grant.site->audited = block;
}

bool mp_credit_shrink(mp_credit *credit, mp_extent *block, size_t size) {
    mp_notes *notes = mp_notes_of(block);
    audit_if_awaited(credit, block);
    /* What is left says nothing of how its site fills blocks of the first size. */
    bool is_sparse = notes->is_audited;
    if (is_sparse) {
        leave_site(credit, block);
        notes->is_audited = false;
    }
    if (notes->charged > size) set_charge(credit, block, size);
    return is_sparse;
}

size_t mp_credit_settle(mp_credit *credit, mp_extent *block) {
    mp_notes *notes = mp_notes_of(block);
    size_t unwritten = notes->is_audited ? audit(credit, block, true) : 0;
    leave_site(credit, block);
    return notes->is_audited ? unwritten : 0;
}

bool mp_credit_covers(const mp_credit *credit, const mp_extent *block, size_t size,
                      uint64_t caller) {
    uint64_t key = key_of(size, caller);
    if (LOAD(mp_notes_of(block)->site->key) == key) return true;
    /* A site that has changed its habits could take any number of blocks this way, unaudited. */
    const mp_site *site = size <= MP_MEDIUM_MAX ? find(credit, key) : NULL;
    return site && LOAD(site->standing) == FILLED;
}

void mp_credit_lapse(mp_credit *credit) {
    credit->epoch++;
}

void mp_credit_destroy(mp_credit *credit) {
    if (credit->sites) mp_os_unmap(mp_range_at((uintptr_t)credit->sites, TABLE_SIZE));
}
