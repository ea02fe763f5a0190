#include "trace/remainder.h"

#include <math.h>
#include <string.h>

enum { ALLOWANCE_PER_BYTE = 8 };
/* The newest arena of Python's is not full, and the kernel counts pages in batches. */
#define LEAST_DOUBT MP_MIB
#define BACKLOG_NS 100e6
#define SUSPICION_NS 2000000000
#define PATIENCE_NS 10e9
#define LASTING_DEFICIT_NS 250000000

/* A gap within the error of sampling small blocks is no evidence of anything. */
static size_t doubt_of(const mp_remainder *remainder) {
    double sampled = (double)(remainder->small_bytes + remainder->kept_by_malloc);
    return LEAST_DOUBT + (size_t)sqrt(sampled * MP_SMALL_SAMPLE_BYTES);
}

static size_t surplus_of(const mp_remainder *remainder) {
    return remainder->gap > 0 ? mp_excess((size_t)remainder->gap, doubt_of(remainder)) : 0;
}

/* Its number, or MP_NO_INDEX if there is no memory. */
static uint32_t find_or_add_charge(mp_remainder *remainder, uint32_t site) {
    for (uint32_t at = remainder->count; at--;)
        if (remainder->charges[at].site == site) return at;
    mp_charge *charges =
        mp_with_room(remainder->charges, remainder->count, &remainder->capacity, sizeof *charges);
    if (!charges) return MP_NO_INDEX;
    remainder->charges = charges;
    charges[remainder->count] = (mp_charge){.site = site};
    return remainder->count++;
}

static void charge(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites, uint32_t site,
                   size_t bytes) {
    uint32_t at = bytes ? find_or_add_charge(remainder, site) : MP_NO_INDEX;
    if (at == MP_NO_INDEX) return;
    remainder->charges[at].bytes += bytes;
    remainder->waiting -= bytes;
    remainder->gap -= (ptrdiff_t)bytes;
    mp_holdings_estimate(holdings, &sites->items[site], (ptrdiff_t)bytes);
}

void mp_remainder_charge(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                         uint32_t site, size_t bytes) {
    mp_suspect *suspect = &remainder->suspects[remainder->catches % MP_SUSPECTS];
    if (suspect->site != site) {
        remainder->catches++;
        suspect = &remainder->suspects[remainder->catches % MP_SUSPECTS];
        suspect->allowance = 0;
    }
    bytes = mp_min(bytes, remainder->waiting);
    size_t allowance = mp_max(suspect->allowance, ALLOWANCE_PER_BYTE * bytes);
    *suspect = (mp_suspect){site, allowance, remainder->last.time_ns};
    charge(remainder, holdings, sites, site, bytes);
    uint32_t at = find_or_add_charge(remainder, site);
    if (at == MP_NO_INDEX) return;
    mp_charge latest = remainder->charges[at];
    memmove(&remainder->charges[at], &remainder->charges[at + 1],
            (remainder->count - 1 - at) * sizeof latest);
    remainder->charges[remainder->count - 1] = latest;
}

/* Growth that has waited a little is shared among the suspects, and later goes to nobody. */
static void charge_backlog(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                           uint32_t nobody, double elapsed_ns) {
    mp_suspect *end = remainder->suspects + MP_SUSPECTS;
    size_t allowed = 0;
    for (mp_suspect *suspect = remainder->suspects; suspect < end; suspect++) {
        if (remainder->last.time_ns - suspect->caught_ns > SUSPICION_NS) suspect->allowance = 0;
        allowed += suspect->allowance;
    }
    double due = fmin(elapsed_ns / BACKLOG_NS, 1) * (double)remainder->waiting;
    double share = fmin(due / (double)mp_max(allowed, 1), 1);
    for (mp_suspect *suspect = remainder->suspects; suspect < end; suspect++) {
        size_t bytes = mp_min((size_t)(share * (double)suspect->allowance), remainder->waiting);
        suspect->allowance -= bytes;
        charge(remainder, holdings, sites, suspect->site, bytes);
    }
    due = fmin(elapsed_ns / PATIENCE_NS, 1) * (double)remainder->waiting;
    charge(remainder, holdings, sites, nobody, (size_t)due);
}

/* Takes as much of `*wanted` as `*stock` has. */
static size_t draw(size_t *stock, size_t *wanted) {
    size_t drawn = mp_min(*stock, *wanted);
    *stock -= drawn;
    *wanted -= drawn;
    return drawn;
}

static uint32_t likeliest_charge(const mp_remainder *remainder, size_t bytes) {
    for (uint32_t at = remainder->count; at--;) {
        size_t size = remainder->charges[at].bytes;
        if (mp_max(size, bytes) - mp_min(size, bytes) <= bytes / 8) return at;
    }
    return remainder->count - 1;
}

static void release(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites, size_t bytes) {
    remainder->gap += (ptrdiff_t)bytes;
    draw(&remainder->kept_by_malloc, &bytes);
    uint32_t at = bytes ? likeliest_charge(remainder, bytes) : 0;
    for (; bytes && remainder->count; at = remainder->count - 1) {
        mp_charge *undone = &remainder->charges[at];
        size_t drawn = draw(&undone->bytes, &bytes);
        mp_holdings_estimate(holdings, &sites->items[undone->site], -(ptrdiff_t)drawn);
        if (undone->bytes) break;
        remainder->count--;
        memmove(undone, undone + 1, (remainder->count - at) * sizeof *undone);
    }
    draw(&remainder->earlier, &bytes);
}

/* The pool's spare bytes are resident only if they were written, before the trace or during it. */
static void follow_pool(mp_remainder *remainder, mp_holdings *holdings, size_t pool_bytes) {
    size_t spare = mp_excess(pool_bytes, holdings->total.written + holdings->total.unwritten);
    size_t gone = mp_excess(remainder->earlier_in_pool, spare);
    remainder->earlier_in_pool -= gone;
    draw(&remainder->earlier, &gone);
    remainder->kept_by_pool =
        mp_min(remainder->kept_by_pool + holdings->freed_bytes, spare - remainder->earlier_in_pool);
    holdings->freed_bytes = 0;
}

static mp_causes causes_of(const mp_remainder *remainder) {
    return (mp_causes){remainder->earlier, remainder->kept_by_pool + remainder->kept_by_malloc,
                       mp_excess(remainder->last.tracer_bytes, remainder->earlier_tracer)};
}

/* The figures are not read at one instant, so a deficit is believed only as far as the process has
 * shrunk, once it has stopped doing so, or else if it lasts. */
static void settle_deficit(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                           size_t shrinkage) {
    size_t deficit = remainder->gap < 0 ? (size_t)-remainder->gap : 0;
    deficit = mp_excess(deficit, doubt_of(remainder));
    remainder->returned = mp_min(remainder->returned + shrinkage + holdings->late_bytes, deficit);
    holdings->late_bytes = 0;
    if (!shrinkage) {
        deficit -= remainder->returned;
        release(remainder, holdings, sites, remainder->returned);
        remainder->returned = 0;
    }
    remainder->least_deficit = mp_min(remainder->least_deficit, deficit);
    if (remainder->last.time_ns - remainder->deficit_since_ns < LASTING_DEFICIT_NS) return;
    size_t lasting = remainder->least_deficit;
    remainder->least_deficit = deficit - lasting;
    remainder->deficit_since_ns = remainder->last.time_ns;
    remainder->gap += (ptrdiff_t)draw(&remainder->kept_by_pool, &lasting);
    release(remainder, holdings, sites, lasting);
}

bool mp_remainder_read(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                       uint32_t nobody, const mp_reading *reading) {
    if (!remainder->last.resident) {
        remainder->last = *reading;
        remainder->earlier = mp_excess(reading->resident, mp_resident_part(&holdings->total));
        remainder->earlier_in_pool = reading->pool_bytes;
        remainder->earlier_tracer = reading->tracer_bytes;
    }
    mp_reading before = remainder->last;
    remainder->last = *reading;
    follow_pool(remainder, holdings, reading->pool_bytes);
    mp_causes causes = causes_of(remainder);
    size_t known =
        mp_resident_part(&holdings->total) + causes.earlier + causes.kept + causes.tracer;
    ptrdiff_t old_gap = remainder->gap;
    remainder->gap = (ptrdiff_t)(reading->resident - known);

    size_t growth = mp_excess(reading->resident, before.resident);
    bool is_growing = growth && 2 * (remainder->gap - old_gap) >= (ptrdiff_t)growth;
    remainder->waiting = mp_min(remainder->waiting, surplus_of(remainder));
    charge_backlog(remainder, holdings, sites, nobody, (double)(reading->time_ns - before.time_ns));
    remainder->waiting = mp_min(remainder->waiting + growth, surplus_of(remainder));
    settle_deficit(remainder, holdings, sites, mp_excess(before.resident, reading->resident));
    if (reading->resident > remainder->highest_resident) {
        remainder->highest_resident = reading->resident;
        remainder->at_highest = causes_of(remainder);
    }
    return is_growing;
}
