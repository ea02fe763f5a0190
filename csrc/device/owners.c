/* A treap. The space's own index finds only a good fit, and CuPy's pool takes the best. */
#include "device/owners.h"

#include "core/table.h"

static uint64_t priority(const mp_extent *extent) {
    uint64_t mixed = extent->freed_at * MP_HASH_FACTOR;
    return (mixed ^ mixed >> 32) * MP_HASH_FACTOR;
}

static bool is_below(const mp_extent *extent, uint64_t owner, size_t size) {
    return extent->owner != owner ? extent->owner < owner : mp_length(extent->range) < size;
}

static bool precedes(const mp_extent *a, const mp_extent *b) {
    if (a->owner == b->owner && mp_length(a->range) == mp_length(b->range))
        return a->freed_at > b->freed_at;
    return is_below(a, b->owner, mp_length(b->range));
}

static mp_extent **step_towards(const mp_extent *extent, mp_extent *from) {
    return precedes(extent, from) ? &from->lesser : &from->greater;
}

static void add(mp_owners *cache, mp_extent *extent) {
    extent->freed_at = ++cache->clock;
    mp_extent **link = &cache->root;
    while (*link && priority(*link) > priority(extent))
        link = step_towards(extent, *link);
    mp_extent *rest = *link;
    mp_extent **lesser = &extent->lesser;
    mp_extent **greater = &extent->greater;
    *link = extent;
    while (rest) {
        if (precedes(rest, extent)) {
            *lesser = rest;
            lesser = &rest->greater;
            rest = rest->greater;
        } else {
            *greater = rest;
            greater = &rest->lesser;
            rest = rest->lesser;
        }
    }
    *lesser = NULL;
    *greater = NULL;
}

static void drop(mp_owners *cache, mp_extent *extent) {
    mp_extent **link = &cache->root;
    mp_extent *lesser = extent->lesser;
    mp_extent *greater = extent->greater;
    while (*link != extent)
        link = step_towards(extent, *link);
    while (lesser && greater) {
        if (priority(lesser) > priority(greater)) {
            *link = lesser;
            link = &lesser->greater;
            lesser = lesser->greater;
        } else {
            *link = greater;
            link = &greater->lesser;
            greater = greater->lesser;
        }
    }
    *link = lesser ? lesser : greater;
}

static mp_extent *first_from(const mp_owners *cache, uint64_t owner, size_t size) {
    mp_extent *first = NULL;
    for (mp_extent *at = cache->root; at;) {
        bool is_too_low = is_below(at, owner, size);
        if (!is_too_low) first = at;
        at = is_too_low ? at->greater : at->lesser;
    }
    return first;
}

mp_extent *mp_owners_fit(const mp_owners *cache, uint64_t owner, size_t size) {
    mp_extent *first = first_from(cache, owner, size);
    return first && first->owner == owner ? first : NULL;
}

uint64_t mp_owners_next(const mp_owners *cache, uint64_t least) {
    mp_extent *first = first_from(cache, least, 0);
    return first ? first->owner : 0;
}

mp_extent *mp_owners_take(mp_owners *cache, mp_space *space, mp_extent *cached, mp_range part) {
    mp_range whole = cached->range;
    drop(cache, cached);
    mp_extent *live = mp_space_carve(space, cached, part);
    if (whole.start < part.start) add(cache, live->before);
    if (part.end < whole.end) add(cache, live->after);
    return live;
}

static void drop_if_it_will_merge(mp_owners *cache, mp_extent *neighbour, uint64_t owner) {
    if (mp_extent_is(neighbour, MP_CACHED) && neighbour->owner == owner) drop(cache, neighbour);
}

mp_extent *mp_owners_give(mp_owners *cache, mp_space *space, mp_extent *live) {
    drop_if_it_will_merge(cache, live->before, live->owner);
    drop_if_it_will_merge(cache, live->after, live->owner);
    mp_extent *merged = mp_space_settle(space, live, MP_CACHED);
    add(cache, merged);
    return merged;
}

mp_extent *mp_owners_pass(mp_owners *cache, mp_space *space, mp_extent *cached, uint64_t to) {
    mp_extent *live = mp_owners_take(cache, space, cached, cached->range);
    live->owner = to;
    return mp_owners_give(cache, space, live);
}

void mp_owners_pass_all(mp_owners *cache, mp_space *space, uint64_t from, uint64_t to) {
    while (mp_owners_fit(cache, from, 0))
        mp_owners_pass(cache, space, mp_owners_fit(cache, from, 0), to);
}
