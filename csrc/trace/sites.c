#include "trace/sites.h"

typedef struct {
    uint64_t key;
    uint32_t site;
} index_entry;

static bool make_room(mp_sites *sites) {
    mp_call_site *items = mp_with_room(sites->items, sites->count, &sites->capacity, sizeof *items);
    if (!items) return false;
    sites->items = items;
    return mp_trace_reserve(&sites->index, sizeof(index_entry));
}

uint32_t mp_sites_add_root(mp_sites *sites, uint32_t device) {
    if (!make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] =
        (mp_call_site){.place = MP_NO_INDEX, .parent = MP_NO_INDEX, .device = device};
    return sites->count++;
}

static uint32_t find_or_add(mp_sites *sites, uint32_t parent, uint32_t place) {
    uint64_t key = (uint64_t)(parent + 1) << 32 | place;
    index_entry *entry = mp_table_find(&sites->index, sizeof *entry, key);
    if (entry) return entry->site;
    if (sites->count >= MP_MAX_SITES || !make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] =
        (mp_call_site){.place = place, .parent = parent, .device = sites->items[parent].device};
    entry = mp_table_insert(&sites->index, sizeof *entry, key);
    entry->site = sites->count++;
    return entry->site;
}

uint32_t mp_sites_locate(mp_sites *sites, uint32_t root, const mp_call_stack *stack,
                         bool *shortened) {
    uint32_t site = root;
    *shortened = stack->shortened;
    for (unsigned level = 0; level < stack->depth; level++) {
        uint32_t place = stack->places[stack->depth - 1 - level];
        uint32_t child = sites->recent[level];
        if (sites->items[child].parent != site || sites->items[child].place != place) {
            child = find_or_add(sites, site, place);
            if (child == MP_NO_INDEX) {
                *shortened = true;
                break;
            }
            sites->recent[level] = child;
        }
        site = child;
    }
    return site;
}
