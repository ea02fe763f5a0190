#include "host/loans.h"

#include "host/host_heap.h"
#include "host/probe.h"
#include "os/bytes.h"

#define MOST_PILED_UP (16 * MP_MIB)

static mp_list *list_of(mp_loans *loans, const mp_extent *block) {
    return !block->exposed             ? &loans->secured
           : block->marks & MP_OVERDUE ? &loans->overdue
                                       : &loans->exposed;
}

static void close_loan(mp_loans *loans, mp_extent *block) {
    mp_list_remove(list_of(loans, block), &block->in_loans);
    loans->exposed_bytes -= block->exposed;
    if (loans->exposed_bytes < loans->crowded_at) loans->crowded_at = 0;
    if (!block->exposed) loans->secured_bytes -= mp_length(block->loan);
    loans->secured_count -= block->is_secured;
    block->marks &= 0xFF & ~(MP_ON_LOAN | MP_OVERDUE);
    block->exposed = block->pieces_recalled = 0;
    block->is_secured = false;
}

static mp_probe probe_of(const mp_extent *block) {
    return mp_probe_of(block->loan, MP_MOST_PEEKS, block->marks & MP_HAS_CANARY);
}

static bool is_filled(const mp_extent *block) {
    return mp_is_nearly_all(probe_of(block), mp_probe_live(probe_of(block)));
}

void mp_loans_end(mp_host_heap *host, mp_extent *block) {
    mp_loans *loans = &host->loans;
    if (block->is_secured) mp_forecast_note_filling(&host->forecasts, block, is_filled(block));
    if (block->marks & MP_ON_LOAN) close_loan(loans, block);
}

/* Closes a list's oldest loan if it has been written, and otherwise makes it the last of the
 * overdue. */
static bool close_oldest(mp_host_heap *host, mp_list *list) {
    mp_extent *oldest = MP_ITEM(list->first, mp_extent, in_loans);
    if (is_filled(oldest)) {
        mp_forecast_note_filling(&host->forecasts, oldest, true);
        close_loan(&host->loans, oldest);
        return true;
    }
    mp_list_remove(list, &oldest->in_loans);
    oldest->marks |= MP_OVERDUE;
    mp_list_append(list_of(&host->loans, oldest), &oldest->in_loans);
    return false;
}

/* The same, for a list whose loans come round again. After a run of failures, small requests share
 * a probe. */
static bool try_again(mp_host_heap *host, mp_list *list, size_t asked) {
    size_t *refused = &host->loans.refused_bytes[list == &host->loans.secured];
    *refused += asked;
    if (*refused > MP_PROBE_SPACING && *refused % MP_PROBE_SPACING >= asked) return false;
    if (close_oldest(host, list)) *refused = 0;
    return !*refused;
}

static bool make_room(mp_host_heap *host, size_t bytes, size_t most) {
    mp_loans *loans = &host->loans;
    if (bytes > most) return false;
    while (loans->exposed_bytes + bytes > most) {
        if (loans->exposed.first)
            close_oldest(host, &loans->exposed);
        else if (!try_again(host, &loans->overdue, bytes))
            return false;
    }
    return true;
}

/* The kernel would in time make a split huge page whole again, and so fill the holes in a loan. */
static void keep_small(const mp_extent *block, uintptr_t address) {
    mp_paging_set(mp_within_segment(block, mp_outer(mp_range_at(address, 0), MP_GRANULE)), false);
}

mp_range mp_loans_lend(mp_host_heap *host, mp_extent *block, mp_range range, mp_range zeros,
                       bool lends_zeros) {
    mp_loans *loans = &host->loans;
    size_t warm = mp_length(range) - (lends_zeros ? 0 : mp_length(mp_overlap(range, zeros)));
    mp_range lazy = {0, 0};
    if (warm < MP_SMALLEST_PROBED) return lazy;
    block->loan = range;
    mp_probe_clear(probe_of(block), zeros);
    /* Freeing part of a huge page splits it for good, so the room is chiefly for the ends of
     * blocks. */
    mp_range granules = mp_inner(range, MP_GRANULE);
    size_t ends = mp_length(range) - mp_length(granules);
    bool fills = host->forecasts.by_site[block->call_site] == MP_FILLED;
    if ((warm > ends && !fills) || !make_room(host, warm, MP_MOST_EXPOSED)) {
        lazy = granules;
        warm = ends;
        if (!(fills || mp_length(lazy)) ||
            !make_room(host, warm, MP_MOST_EXPOSED + fills * 2 * MP_GRANULE)) {
            lazy = mp_inner(range, mp_os_page_size());
            warm = 0;
            keep_small(block, lazy.start);
            keep_small(block, lazy.end);
            if (!mp_length(granules)) loans->crowded_at = loans->exposed_bytes;
        }
        if (!mp_length(lazy) && !warm) return lazy;
    }
    block->marks |= (uint16_t)(MP_ON_LOAN | loans->now << 8);
    loans->exposed_bytes += block->exposed = (uint32_t)warm;
    if (!warm) loans->secured_bytes += mp_length(range);
    loans->secured_count += block->is_secured = mp_length(lazy);
    mp_list_append(list_of(loans, block), &block->in_loans);
    return lazy;
}

bool mp_loans_decline(mp_host_heap *host, size_t size) {
    mp_loans *loans = &host->loans;
    return loans->secured_bytes > MOST_PILED_UP + size && !try_again(host, &loans->secured, size);
}

static mp_extent *oldest_secured(mp_loans *loans, uint8_t least_age) {
    if (!loans->secured_count) return NULL;
    mp_list *lists[] = {&loans->secured, &loans->overdue, &loans->exposed};
    for (int list = 0; list < 3; list++) {
        MP_FOR_EACH(mp_extent, block, lists[list], in_loans) {
            if (block->is_secured && (uint8_t)(loans->now - (block->marks >> 8)) >= least_age)
                return block;
            if (lists[list] == &loans->secured)
                break; /* the rest are younger, or will come round */
        }
    }
    return NULL;
}

bool mp_loans_recall(mp_host_heap *host, uint8_t least_age, size_t bytes, mp_recall *recall) {
    mp_loans *loans = &host->loans;
    mp_extent *block = oldest_secured(loans, least_age);
    if (!block) return false;
    mp_probe probe = probe_of(block);
    unsigned written = mp_probe_live(probe), unwritten = mp_all_pieces(probe) & ~written;
    if (mp_is_nearly_all(probe, written))
        mp_forecast_note_filling(&host->forecasts, block, true);
    else if (4u * __builtin_popcount(written) <= probe.count)
        host->forecasts.by_site[block->call_site] = MP_KEPT_BARE;
    /* A written spot vouches for little of its piece, if the next is unwritten. */
    unsigned wanted = unwritten | unwritten << 1 | unwritten >> 1;
    /* From the top, which would be written last, and at least one piece further on each call. */
    size_t pieces_owed = bytes / (mp_length(block->loan) / probe.count) + 1;
    unsigned top = probe.count - block->pieces_recalled,
             bottom = (unsigned)mp_excess(top, pieces_owed);
    wanted &= (1u << top) - (1u << bottom);
    block->pieces_recalled = (uint8_t)(probe.count - bottom);
    size_t unit = block->exposed ? MP_GRANULE : mp_os_page_size();
    *recall = (mp_recall){.splits = block->is_native};
    for (unsigned first = 0, end; first < probe.count; first = end + 1) {
        for (end = first; end < probe.count && wanted >> end & 1;)
            end++;
        /* Both ends round up, so that nothing is left between one call's run and the next's. */
        mp_range pages = {mp_round_up(mp_piece_start(probe, first), unit),
                          mp_min(mp_round_up(mp_piece_start(probe, end), unit),
                                 mp_round_down(block->loan.end, unit))};
        if (mp_length(pages)) recall->runs[recall->count++] = pages;
    }
    if (recall->count) {
        block->marks |= MP_MAY_BE_SPARSE;
        block->is_coarse = false;
    }
    if (bottom) return true;
    if (block->exposed && unwritten) {
        block->is_secured = false;
        loans->secured_count--;
    } else {
        close_loan(loans, block);
    }
    return true;
}

/* Reading untouched memory would cost it its huge pages on older kernels, so this gives up early.
 */
static void split_if_thinly_written(mp_range granules) {
    size_t credit = 1;
    for (uintptr_t at = granules.start; at < granules.end && credit; at += MP_GRANULE) {
        char copy[512];
        size_t faults = mp_os_thread_faults();
        if (!mp_os_peek(copy, &(uintptr_t){at + MP_GRANULE / 3}, 1, sizeof copy)) return;
        bool is_resident = faults == mp_os_thread_faults();
        credit += is_resident ? 1 : -1;
        if (!is_resident || !mp_is_filled_with(copy, sizeof copy, 0)) continue;
        mp_paging_set(mp_range_at(at, MP_GRANULE), false);
        mp_os_reclaim(mp_range_at(at, mp_os_page_size()));
    }
}

size_t mp_loans_reclaim(const mp_recall *recall) {
    size_t bytes = 0;
    for (const mp_range *run = recall->runs; run < recall->runs + recall->count;
         bytes += mp_length(*run++)) {
        /* In slices, since the program cannot map anything during one. */
        for (uintptr_t at = run->start; at < run->end;
             at = mp_round_down(at, MP_GRANULE) + 4 * MP_GRANULE)
            mp_os_reclaim(
                (mp_range){at, mp_min(mp_round_down(at, MP_GRANULE) + 4 * MP_GRANULE, run->end)});
        if (recall->splits) split_if_thinly_written(mp_inner(*run, MP_GRANULE));
    }
    return bytes;
}
