#include "core/page_map.h"

#include "os/os.h"

#define LEAF_SIZE (MP_MAP_FANOUT * sizeof(mp_map_entry))

/* Only the entries in use take memory. Leaves are shared by all pools, and never freed. */
mp_map_leaf mp_page_map[MP_MAP_FANOUT];

bool mp_page_map_prepare(mp_map_entry **spare) {
    if (!*spare) *spare = mp_os_map(LEAF_SIZE, mp_os_page_size());
    return *spare;
}

void mp_page_map_drop_spare(mp_map_entry *spare) {
    if (spare) mp_os_unmap(mp_range_at((uintptr_t)spare, LEAF_SIZE));
}

void mp_page_map_pass_spare(mp_map_entry **from, mp_map_entry **to) {
    if (*to) {
        mp_page_map_drop_spare(*from);
    } else {
        *to = *from;
    }
    *from = NULL;
}

void mp_page_map_set(const void *address, uintptr_t entry, mp_map_entry **spare) {
    uintptr_t unit = (uintptr_t)address / MP_MAP_UNIT;
    mp_map_leaf *root = &mp_page_map[unit / MP_MAP_FANOUT];
    mp_map_entry *leaf = *root;
    /* Another pool, under its own lock, may be adding the same leaf. Losing acquires the winner's.
     */
    if (!leaf && atomic_compare_exchange_strong(root, &leaf, *spare)) {
        leaf = *spare;
        *spare = NULL;
    }
    atomic_store_explicit(&leaf[unit % MP_MAP_FANOUT], entry, memory_order_release);
}

/* Reading first, so as to make no page of the map resident. */
static void clear_each(mp_range entries) {
    for (mp_map_entry *each = (mp_map_entry *)entries.start; (uintptr_t)each < entries.end; each++)
        if (atomic_load_explicit(each, memory_order_relaxed))
            atomic_store_explicit(each, 0, memory_order_relaxed);
}

void mp_page_map_clear(mp_range pages) {
    uintptr_t unit = pages.start / MP_MAP_UNIT;
    uintptr_t last = pages.end / MP_MAP_UNIT;
    while (unit < last) {
        size_t count = mp_min(last - unit, MP_MAP_FANOUT - unit % MP_MAP_FANOUT);
        mp_map_entry *leaf = mp_page_map[unit / MP_MAP_FANOUT];
        if (leaf) {
            mp_range entries =
                mp_range_at((uintptr_t)(leaf + unit % MP_MAP_FANOUT), count * sizeof *leaf);
            mp_range whole = mp_inner(entries, mp_os_page_size());
            if (!mp_length(whole) || !mp_os_discard(whole))
                whole = (mp_range){entries.end, entries.end};
            clear_each((mp_range){entries.start, whole.start});
            clear_each((mp_range){whole.end, entries.end});
        }
        unit += count;
    }
}
