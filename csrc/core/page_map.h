/* From an address to its block or slab, in two loads and with no lock: every `free` in the process
 * asks. It is all inline but for the root, so that the preloaded library can read it too.
 *
 * A block has one entry, for the 4 KiB in which its address lies; so blocks are no shorter than
 * that. A slab has one for each 4 KiB. An entry changes only while its block is not in use. */
#ifndef MP_PAGE_MAP_H
#define MP_PAGE_MAP_H

#include <stdatomic.h>
#include <stdbool.h>

#include "os/compiler.h"
#include "os/sizes.h"

enum {
    MP_MAP_UNIT = 4096,
    MP_MAP_FANOUT = 1 << 18, /* two levels cover 48 bits of address */
    MP_SLAB_BIT = 1,         /* set in the entries of slabs */
    /* A loose block shares its 4 KiB with strangers. Its entry has this bit, and above the record's
     * address its own offset in the unit. */
    MP_EXACT_BIT = 2,
    MP_OFFSET_SHIFT = 48,
    /* A whole entry, left where a block was freed, to catch a second free. */
    MP_FREED_ENTRY = 4,
};

typedef _Atomic uintptr_t mp_map_entry;
typedef _Atomic(mp_map_entry *) mp_map_leaf;
extern MP_HIDDEN mp_map_leaf mp_page_map[MP_MAP_FANOUT];

/* What is added to an entry that holds for one address only. */
static inline uintptr_t mp_exactly_at(const void *address) {
    return (uintptr_t)address % MP_MAP_UNIT << MP_OFFSET_SHIFT | MP_EXACT_BIT;
}

/* Acquiring pairs with the release in mp_page_map_set, so that a leaf or a record is seen whole. */
static inline uintptr_t mp_page_map_get(mp_map_leaf *root, const void *address) {
    uintptr_t unit = (uintptr_t)address / MP_MAP_UNIT;
    if (unit / MP_MAP_FANOUT >= MP_MAP_FANOUT) return 0;
    mp_map_entry *leaf = atomic_load_explicit(&root[unit / MP_MAP_FANOUT], memory_order_acquire);
    if (!leaf) return 0;
    uintptr_t entry = atomic_load_explicit(&leaf[unit % MP_MAP_FANOUT], memory_order_acquire);
    if (MP_LIKELY(!(entry & MP_EXACT_BIT))) return entry;
    entry ^= mp_exactly_at(address);
    return entry >> MP_OFFSET_SHIFT ? 0 : entry;
}

/* Sets a leaf aside, so that the next entry can be set wherever its block turns out to be. */
bool mp_page_map_prepare(mp_map_entry **spare);
/* Moves a leaf that was set aside, or drops it if `to` has one. */
void mp_page_map_pass_spare(mp_map_entry **from, mp_map_entry **to);
void mp_page_map_drop_spare(mp_map_entry *spare);
/* `spare` may be NULL where an entry in the same GiB has been set before. */
void mp_page_map_set(const void *address, uintptr_t entry, mp_map_entry **spare);
/* For addresses that are about to be given up, and may then become anybody's. */
void mp_page_map_clear(mp_range pages);

#endif
