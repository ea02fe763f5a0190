#include "trace/remainder.h"

#include <math.h>
#include <string.h>

enum { MOST_CHARGES = 1 << 12 };
/* The newest arena of Python's is not full, and the kernel counts pages in batches. */
#define LEAST_DOUBT MP_MIB
#define PATIENCE_NS 10e9
#define LASTING_DEFICIT_NS 250000000

/* A gap within the error of sampling small blocks is no evidence of anything. */
static size_t doubt_of(const mp_remainder *remainder) {
    double sampled = (double)(remainder->small_bytes + remainder->kept_by_malloc);
    return LEAST_DOUBT + (size_t)sqrt(sampled * MP_SMALL_SAMPLE_BYTES);
}

/* Leaves one charge for each site, in the place of its latest. */
static void merge_charges(mp_remainder *remainder) {
    uint32_t kept = remainder->count;
    mp_charge *charges = remainder->charges, *end = charges + remainder->count;
    for (uint32_t at = remainder->count; at--;) {
        mp_charge *same = charges + kept;
        while (same < end && same->site != charges[at].site)
            same++;
        if (same < end)
            same->bytes += charges[at].bytes;
        else
            charges[--kept] = charges[at];
    }
    remainder->count -= kept;
    memmove(charges, charges + kept, remainder->count * sizeof *charges);
}

static void charge(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites, uint32_t site,
                   size_t bytes) {
    if (!bytes) return;
    if (!remainder->count || remainder->charges[remainder->count - 1].site != site) {
        if (remainder->count >= MOST_CHARGES && remainder->count == remainder->capacity)
            merge_charges(remainder);
        mp_charge *charges = mp_with_room(remainder->charges, remainder->count,
                                          &remainder->capacity, sizeof *charges);
        if (!charges) return;
        remainder->charges = charges;
        charges[remainder->count++] = (mp_charge){site, 0};
    }
    remainder->charges[remainder->count - 1].bytes += bytes;
    remainder->waiting -= bytes;
    remainder->gap -= (ptrdiff_t)bytes;
    mp_holdings_estimate(holdings, &sites->items[site], (ptrdiff_t)bytes);
}

void mp_remainder_charge(mp_remainder *remainder, mp_holdings *holdings, mp_sites *sites,
                         uint32_t site) {
    charge(remainder, holdings, sites, site, remainder->waiting);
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
    remainder->returned = mp_min(remainder->returned + shrinkage, deficit);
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
    double overdue = fmin((double)(reading->time_ns - before.time_ns) / PATIENCE_NS, 1);
    size_t expired = (size_t)(overdue * (double)remainder->waiting);
    size_t surplus = remainder->gap > 0 ? (size_t)remainder->gap : 0;
    surplus = mp_excess(surplus, doubt_of(remainder));
    remainder->waiting = mp_min(remainder->waiting + growth, surplus);
    charge(remainder, holdings, sites, nobody, mp_min(expired, remainder->waiting));
    settle_deficit(remainder, holdings, sites, mp_excess(before.resident, reading->resident));
    if (reading->resident > remainder->highest_resident) {
        remainder->highest_resident = reading->resident;
        remainder->at_highest = causes_of(remainder);
    }
    return is_growing;
}
