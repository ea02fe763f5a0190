/* Small blocks. A slab is one heap block, cut into units of 64 bytes. A slot is a run of units,
 * and slots of all sizes share slabs, so that the gaps between survivors serve any later size. A
 * slab is found from any address in it without a lock; the pool's lock guards everything else. */
#ifndef MP_SLAB_H
#define MP_SLAB_H

#include "core/heap.h"
#include "core/page_map.h"

enum {
    MP_SLAB_SIZE = 128 << 10,
    MP_UNIT = 64,
    MP_SMALL_MAX = MP_MAP_UNIT,
    MP_MOST_UNITS = MP_SMALL_MAX / MP_UNIT, /* in a slot */
    MP_SLAB_UNITS = MP_SLAB_SIZE / MP_UNIT,
    MP_SLAB_WORDS = MP_SLAB_UNITS / 64,
};

typedef struct mp_slabs mp_slabs;

typedef struct {
    mp_slabs *owner;
    mp_extent *extent;
    mp_link in_bin, by_age;
    uint32_t released;   /* a bit for each page that holds no memory */
    uint32_t used_at;    /* the slabs' epoch, while it is listed by age; otherwise 0 */
    uint16_t taken;      /* units that are live or in a thread's cache */
    uint8_t longest_gap; /* its bin: no run of free units is longer, unless this is the most */
    uint64_t free_units[MP_SLAB_WORDS + 1]; /* the last is always 0 */
    /* Where a live slot starts, the bytes requested plus one; elsewhere 0. */
    uint16_t tags[MP_SLAB_UNITS];
} mp_slab;

struct mp_slabs {
    mp_list bins[MP_MOST_UNITS + 1];
    uint64_t filled_bins; /* bit n - 1 for bin n */
    mp_list by_age;       /* slabs that may have free pages to give back, oldest first */
    uint32_t epoch;       /* from 1 */
    size_t count, taken_bytes, released_bytes;
    mp_records records;
};

typedef struct {
    void *address;
    uint16_t *tag;
} mp_slot;

static inline unsigned mp_units_for(size_t size) {
    return (unsigned)((size - (size != 0)) / MP_UNIT + 1);
}

static inline mp_slab *mp_slab_in(uintptr_t map_entry) {
    return map_entry & MP_SLAB_BIT ? (mp_slab *)(map_entry - MP_SLAB_BIT) : NULL;
}

static inline mp_slab *mp_slab_of(const void *address) {
    return mp_slab_in(mp_page_map_get(mp_page_map, address));
}

/* The tag of the live slot that starts at `address`, or NULL. */
static inline uint16_t *mp_slab_live_tag(mp_slab *slab, const void *address) {
    uint16_t *tag = &slab->tags[(uintptr_t)address % MP_SLAB_SIZE / MP_UNIT];
    return (uintptr_t)address % MP_UNIT == 0 && *tag ? tag : NULL;
}

/* A bit for each page that a run of units touches. */
static inline uint32_t mp_slab_pages_under(size_t unit, size_t count, size_t page_size) {
    unsigned shift = mp_log2(page_size / MP_UNIT);
    return (uint32_t)((2ull << ((unit + count - 1) >> shift)) - (1ull << (unit >> shift)));
}

/* Free, and holding memory. */
static inline size_t mp_slabs_cached(const mp_slabs *slabs) {
    return slabs->count * MP_SLAB_SIZE - slabs->taken_bytes - slabs->released_bytes;
}

static inline void mp_slabs_age(mp_slabs *slabs) {
    slabs->epoch++;
}

/* The address is NULL on failure. `*reused` says whether the slot already had memory. */
mp_slot mp_slabs_take(mp_slabs *slabs, mp_heap *heap, unsigned units, bool *reused);
void mp_slabs_give(mp_slabs *slabs, mp_heap *heap, void *address, unsigned units);
/* Gives back the free pages of the slab that has been left alone longest, if that is since before
 * `epoch`. Returns whether there was one. */
bool mp_slabs_shed_oldest(mp_slabs *slabs, mp_heap *heap, uint32_t epoch);
/* Gives back free pages, to make up for this much new memory. */
void mp_slabs_make_way(mp_slabs *slabs, mp_heap *heap, size_t bytes);

#endif
