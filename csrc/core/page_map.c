#include "core/page_map.h"

#include "os/os.h"

#define LEAF_SIZE (MP_MAP_FANOUT * sizeof(mp_map_entry))

/* Only the entries in use take memory. Leaves are shared by all pools, and never freed. */
mp_map_leaf mp_page_map[MP_MAP_FANOUT];

bool mp_page_map_prepare(mp_map_entry **spare) {
    return *spare || (*spare = mp_os_map(LEAF_SIZE, mp_os_page_size()));
}

void mp_page_map_drop_spare(mp_map_entry *spare) {
    if (spare) mp_os_unmap(mp_range_at((uintptr_t)spare, LEAF_SIZE));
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
