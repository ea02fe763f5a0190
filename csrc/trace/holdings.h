/* How much of the process's resident memory each site holds, now and when they held most together.
 *
 * A pool's block holds only the pages that have been written, so a large one is watched until it is
 * full. All other memory is estimated. */
#ifndef MP_TRACE_HOLDINGS_H
#define MP_TRACE_HOLDINGS_H

#include "trace/sites.h"

/* A smaller block is taken to be written. So are the first bytes of blocks that have not been
 * looked at yet, up to MP_PRESUMED_BYTES in all: one that dies between two looks still counts. */
#define MP_SMALLEST_WATCHED (64 * MP_KIB)
#define MP_PRESUMED_BYTES (32 * MP_MIB)

/* How many of a block's bytes lie on written pages. */
typedef size_t (*mp_probe)(uintptr_t address, size_t size);

/* All zeros is a new one. */
typedef struct {
    mp_holding total;
    size_t peak_bytes;
    uint64_t peak_ns, peak_number;
    mp_table unfilled;
    size_t next_slot;           /* of `unfilled`, where the last look stopped */
    size_t new_count, presumed; /* of the blocks that have not been looked at */
    /* Their reader resets these. */
    size_t freed_bytes; /* written ones, which the pool may keep */
    size_t
        late_bytes; /* that were found written only after a rest, and so may have been estimated */
} mp_holdings;

static inline size_t mp_resident_part(const mp_holding *holding) {
    return holding->written + holding->estimated;
}

/* `kept` bytes are from before a resize. */
void mp_holdings_add_block(mp_holdings *holdings, mp_sites *sites, uint32_t site, uintptr_t address,
                           mp_amount amount, size_t kept);
void mp_holdings_remove_block(mp_holdings *holdings, mp_sites *sites, uint32_t site,
                              uintptr_t address, mp_amount amount);
void mp_holdings_estimate(mp_holdings *holdings, mp_call_site *site, ptrdiff_t change);
/* Probes a bounded number of the blocks that are not full, taking them in turn. */
void mp_holdings_look(mp_holdings *holdings, mp_sites *sites, mp_probe probe);

static inline void mp_holdings_note_peak(mp_holdings *holdings, uint64_t time_ns) {
    if (mp_resident_part(&holdings->total) <= holdings->peak_bytes) return;
    holdings->peak_bytes = mp_resident_part(&holdings->total);
    holdings->peak_ns = time_ns;
    holdings->peak_number++;
}

static inline mp_holding mp_held_at_peak(const mp_holdings *holdings, const mp_call_site *site) {
    return site->held_peak_number == holdings->peak_number ? site->held_at_peak : site->held;
}

#endif
