#include "host/probe.h"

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
        if (mp_length(mp_overlap(bytes, zeros)) < SPOT) memset((void *)bytes.start, 0, SPOT);
    }
}

unsigned mp_probe_live(mp_probe probe) {
    uintptr_t places[MP_MOST_PEEKS] = {0};
    char copies[MP_MOST_PEEKS][SPOT], canary = 1;
    unsigned written = 0;
    for (unsigned piece = 0; piece < probe.count; piece++) places[piece] = spot(probe, piece);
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

unsigned mp_probe_freed(mp_probe probe) {
    unsigned written = 0;
    if (probe.has_canary && !*(char *)(probe.range.end - 1)) return mp_all_pieces(probe);
    if (!holds_data(probe, probe.count / 8) && !holds_data(probe, probe.count * 5 / 8)) return 0;
    for (unsigned piece = 0; piece < probe.count; piece++) written |= (unsigned)holds_data(probe, piece) << piece;
    return written;
}
