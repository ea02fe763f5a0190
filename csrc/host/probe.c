#include "host/probe.h"

#include "core/backend.h"
#include "os/bytes.h"

enum { SPOT = 512 };

/* The last spot is at the very end, since blocks are mostly filled from the start. Steps of the
 * golden ratio keep the others from falling in with any stride of the program's. */
static uintptr_t spot(mp_probe probe, unsigned piece) {
    uint16_t fraction = (uint16_t)(40503 * (probe.count - 1 - piece));
    size_t back = mp_length(probe.range) / probe.count / 2 * fraction >> 16;
    return mp_round_down(mp_piece_start(probe, piece + 1) - 1 - back, SPOT) - SPOT;
}

void mp_probe_clear(mp_probe probe, mp_range zeros) {
    for (unsigned piece = 0; piece < probe.count; piece++) {
        mp_range bytes = mp_range_at(spot(probe, piece), SPOT);
        /* Reading first, so as to make no page resident. */
        if (mp_length(mp_overlap(bytes, zeros)) < SPOT &&
            !mp_is_filled_with((void *)bytes.start, SPOT, 0))
            memset((void *)bytes.start, 0, SPOT);
    }
}

unsigned mp_probe_live(mp_probe probe) {
    uintptr_t places[MP_MOST_PEEKS] = {0};
    char copies[MP_MOST_PEEKS][SPOT], canary = 1;
    unsigned written = 0;
    for (unsigned piece = 0; piece < probe.count; piece++)
        places[piece] = spot(probe, piece);
    if (!mp_os_peek(copies, places, probe.count, SPOT)) return 0;
    for (unsigned piece = 0; piece < probe.count; piece++)
        written |= (unsigned)!mp_is_filled_with(copies[piece], SPOT, 0) << piece;
    if (probe.has_canary && written != mp_all_pieces(probe))
        mp_os_peek(&canary, &(uintptr_t){probe.range.end - 1}, 1, 1);
    return canary ? written : mp_all_pieces(probe);
}

/* The whole page counts: it is resident, whichever part was written. */
static bool holds_data(mp_probe probe, unsigned piece) {
    mp_range page = mp_overlap(mp_outer(mp_range_at(spot(probe, piece), SPOT), 4096),
                               (mp_range){probe.range.start, probe.range.end - 1});
    return !mp_is_filled_with((void *)page.start, mp_length(page), 0);
}

unsigned mp_probe_freed(mp_probe probe, bool thoroughly) {
    unsigned written = 0;
    if (probe.has_canary && !*(char *)(probe.range.end - 1)) return mp_all_pieces(probe);
    if (!thoroughly && !holds_data(probe, probe.count / 8) &&
        !holds_data(probe, probe.count * 5 / 8))
        return 0;
    for (unsigned piece = 0; piece < probe.count; piece++)
        written |= (unsigned)holds_data(probe, piece) << piece;
    return written;
}

/* A granule was touched if reading it is no fault. One that holds only zeros was read, which is far
 * quicker in huge pages; a probe accounts for two. */
size_t mp_probe_thin_granules(mp_range range) {
    enum { PAGE = 4096, MOST_GRANULES = 1024, MOST_SCANNED = 8 };
    mp_range granules = mp_inner(range, MP_GRANULE);
    size_t step = (mp_length(granules) / MP_GRANULE / MOST_GRANULES + 1) * MP_GRANULE;
    size_t touched = 0, scanned = 0, only_read = 0, pages = 0;
    for (uintptr_t at = granules.start; at < granules.end; at += step) {
        size_t faults = mp_os_thread_faults(), before = pages;
        (void)*(volatile char *)at;
        if (mp_os_thread_faults() != faults || touched++ >= MOST_SCANNED) continue;
        for (uintptr_t page = at; page < at + MP_GRANULE; page += PAGE)
            pages += !mp_is_filled_with((void *)page, PAGE, 0);
        scanned++;
        only_read += pages == before;
    }
    bool is_thin =
        only_read <= 2 + scanned / 8 && pages < (scanned - only_read) * (MP_GRANULE / PAGE / 6);
    return is_thin ? (touched - only_read) * (step / MP_GRANULE) : 0;
}
