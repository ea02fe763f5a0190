#include "trace/sites.h"

typedef struct {
    uint64_t key;
    uint32_t site;
} index_entry;

static bool matches(const mp_call_site *site, uint32_t parent, mp_frame frame) {
    return site->parent == parent && site->frame.code == frame.code &&
           site->frame.offset == frame.offset;
}

static bool make_room(mp_sites *sites) {
    mp_call_site *items = mp_with_room(sites->items, sites->count, &sites->capacity, sizeof *items);
    if (!items) return false;
    sites->items = items;
    return mp_table_reserve(&sites->index, sizeof(index_entry), 1);
}

uint32_t mp_sites_add_root(mp_sites *sites, uint32_t device) {
    if (!make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] = (mp_call_site){.parent = MP_NO_INDEX, .device = device};
    return sites->count++;
}

static uint32_t find_or_add(mp_sites *sites, uint32_t parent, mp_frame frame,
                            void (*keep)(void *code)) {
    /* Sites whose hashes collide take successive keys. They are odd, so never 0. */
    uint64_t key = (uintptr_t)frame.code * MP_HASH_FACTOR + ((uint64_t)parent << 24);
    index_entry *entry;
    for (key = (key + (uint32_t)frame.offset) << 1 | 1;
         (entry = mp_table_find(&sites->index, sizeof *entry, key)); key += 2)
        if (matches(&sites->items[entry->site], parent, frame)) return entry->site;
    if (sites->count >= MP_MAX_SITES || !make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] =
        (mp_call_site){.frame = frame, .parent = parent, .device = sites->items[parent].device};
    entry = mp_table_insert(&sites->index, sizeof *entry, key);
    entry->site = sites->count;
    keep(frame.code);
    return sites->count++;
}

uint32_t mp_sites_locate(mp_sites *sites, uint32_t root, const mp_call_stack *stack,
                         void (*keep)(void *code), bool *shortened) {
    uint32_t site = root;
    *shortened = stack->shortened;
    for (unsigned level = 0; level < stack->depth; level++) {
        mp_frame frame = stack->frames[stack->depth - 1 - level];
        uint32_t child = sites->recent[level];
        if (!matches(&sites->items[child], site, frame)) {
            if ((child = find_or_add(sites, site, frame, keep)) == MP_NO_INDEX) {
                *shortened = true;
                break;
            }
            sites->recent[level] = child;
        }
        site = child;
    }
    return site;
}
