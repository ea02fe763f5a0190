#include "trace/sites.h"

enum { FIRST_INDEX_BITS = 12 };

static bool matches(const mp_call_site *site, uint32_t parent, mp_frame frame) {
    return site->parent == parent && site->frame.code == frame.code &&
           site->frame.offset == frame.offset;
}

static uint32_t *index_slot(const mp_sites *sites, uint32_t parent, mp_frame frame) {
    uint64_t key = (uintptr_t)frame.code * MP_HASH_FACTOR + ((uint64_t)parent << 24) +
                   (uint32_t)frame.offset;
    size_t mask = ((size_t)1 << sites->index_bits) - 1;
    size_t at = key * MP_HASH_FACTOR >> (64 - sites->index_bits);
    while (sites->index[at] && !matches(&sites->items[sites->index[at]], parent, frame))
        at = (at + 1) & mask;
    return &sites->index[at];
}

/* Keeps the index at most half full. */
static bool make_room(mp_sites *sites) {
    mp_call_site *items = mp_with_room(sites->items, sites->count, &sites->capacity, sizeof *items);
    if (!items) return false;
    sites->items = items;
    if (sites->index && sites->count < 1u << (sites->index_bits - 1)) return true;
    unsigned bits = sites->index ? sites->index_bits + 1 : FIRST_INDEX_BITS;
    uint32_t *index = calloc((size_t)1 << bits, sizeof *index);
    if (!index) return false;
    free(sites->index);
    sites->index = index;
    sites->index_bits = bits;
    for (uint32_t id = 0; id < sites->count; id++)
        if (items[id].parent != MP_NO_INDEX)
            *index_slot(sites, items[id].parent, items[id].frame) = id;
    return true;
}

uint32_t mp_sites_add_root(mp_sites *sites, uint32_t device) {
    if (!make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] = (mp_call_site){.parent = MP_NO_INDEX, .device = device};
    return sites->count++;
}

static uint32_t find_or_add(mp_sites *sites, uint32_t parent, mp_frame frame,
                            void (*keep)(void *code)) {
    uint32_t known = *index_slot(sites, parent, frame);
    if (known) return known;
    if (sites->count >= MP_MAX_SITES || !make_room(sites)) return MP_NO_INDEX;
    sites->items[sites->count] =
        (mp_call_site){.frame = frame, .parent = parent, .device = sites->items[parent].device};
    *index_slot(sites, parent, frame) = sites->count;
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
