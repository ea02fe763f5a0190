/* Small blocks. A slab is one heap block cut into equal slots, and is found from any address in
 * it without a lock. The pool's lock guards everything else. */
#ifndef MP_SLAB_H
#define MP_SLAB_H

#include <stdatomic.h>

#include "core/heap.h"

enum {
    MP_SLAB_BITS = 16,
    MP_SLAB_SIZE = 1 << MP_SLAB_BITS,
    MP_SMALL_MAX = 8192,
    MP_CLASSES = 40,
    /* Threads are dealt in turn to lanes with slabs of their own. Sharing a slab would mean
     * writing tags in the same cache line. */
    MP_LANES = 8,
    MP_SLAB_LISTS = MP_LANES * MP_CLASSES,
    MP_SLAB_WORDS = MP_SLAB_SIZE / 64 / 64,
    MP_SLAB_MAP_SIZE = 1 << 16, /* two levels cover 48 bits of address */
};

typedef struct mp_slabs mp_slabs;

typedef struct mp_slab {
    mp_slabs *owner;
    uint32_t slot_size, reciprocal; /* offset * reciprocal >> 32 is offset / slot_size */
    uint16_t size_class, slot_count;
    uint16_t list;        /* lane * MP_CLASSES + size_class */
    uint16_t taken;       /* slots that are live or in a thread's cache */
    uint16_t first_fresh; /* slots from here up have never held memory */
    uint16_t released;    /* a bit for each page that was given back */
    uint8_t sweeps_due;   /* until its free pages are given back; 0 if they have been */
    mp_extent *extent;
    LIST_ENTRY(mp_slab) in_class;
    uint64_t free_slots[MP_SLAB_WORDS];
    uint16_t tags[]; /* for each slot, the bytes requested plus one, or 0 unless it is live */
} mp_slab;

/* One thread's notes on the slabs that it has lately freed into. They spare it the loads of the
 * map and of the slab's header, each of which waits for the one before. */
enum { MP_SLAB_NOTES = 16 };

typedef struct {
    _Atomic(uintptr_t) last_byte; /* of the slab; cleared, by any thread, when it is dissolved */
    uint16_t *tags;
    uint32_t reciprocal, slot_size, size_class;
} mp_slab_note;

typedef struct mp_slab_notes {
    mp_slab_note entries[MP_SLAB_NOTES];
    LIST_ENTRY(mp_slab_notes) in_slabs;
} mp_slab_notes;

static inline uintptr_t mp_slab_last_byte(const void *address) {
    return (uintptr_t)address | (MP_SLAB_SIZE - 1);
}

static inline mp_slab_note *mp_slab_note_for(mp_slab_notes *notes, const void *address) {
    return &notes->entries[((uintptr_t)address >> MP_SLAB_BITS) % MP_SLAB_NOTES];
}

struct mp_slabs {
    LIST_HEAD(, mp_slab_notes) notes;
    LIST_HEAD(, mp_slab) with_room[MP_SLAB_LISTS], full;
    size_t count, taken_bytes, released_bytes;
};

typedef struct {
    void *address;
    uint16_t *tag;
} mp_slot;

/* Classes step by 64 bytes up to 1 KiB, and by an eighth of each doubling after that. */
static inline unsigned mp_class_of(size_t size) {
    size_t last = size - (size != 0);
    if (__builtin_expect(last < 1024, 1)) return (unsigned)(last >> 6);
    unsigned shift = mp_log2(last) - 3;
    return (shift - 6) * 8 + (unsigned)(last >> shift);
}

static inline size_t mp_class_size(unsigned size_class) {
    if (size_class < 16) return (size_class + 1) * (size_t)64;
    return (size_t)(size_class % 8 + 9) << (size_class / 8 + 5);
}

typedef _Atomic(mp_slab *) mp_slab_entry;
extern __attribute__((visibility("hidden"))) _Atomic(mp_slab_entry *) mp_slab_map[MP_SLAB_MAP_SIZE];

static inline mp_slab *mp_slab_of(const void *address) {
    uintptr_t number = (uintptr_t)address >> MP_SLAB_BITS;
    if (number / MP_SLAB_MAP_SIZE >= MP_SLAB_MAP_SIZE) return NULL;
    mp_slab_entry *leaf =
        atomic_load_explicit(&mp_slab_map[number / MP_SLAB_MAP_SIZE], memory_order_acquire);
    return leaf ? atomic_load_explicit(&leaf[number % MP_SLAB_MAP_SIZE], memory_order_acquire)
                : NULL;
}

/* The tag of the live slot that starts at `address`, or NULL. */
static inline uint16_t *mp_slab_live_tag(uint16_t *tags, uint32_t reciprocal, uint32_t slot_size,
                                         const void *address) {
    uint64_t offset = (uintptr_t)address % MP_SLAB_SIZE, slot = offset * reciprocal >> 32;
    return slot * slot_size == offset && tags[slot] ? &tags[slot] : NULL;
}

/* A bit for each page that a slot touches. */
static inline unsigned mp_slab_pages_under(const mp_slab *slab, size_t slot, size_t page_size) {
    size_t first = slot * slab->slot_size, last = first + slab->slot_size - 1;
    return (2u << (last >> mp_log2(page_size))) - (1u << (first >> mp_log2(page_size)));
}

/* The address is NULL on failure. `*reused` says whether the slot already had memory. */
mp_slot mp_slabs_take(mp_slabs *slabs, mp_heap *heap, unsigned lane, unsigned size_class,
                      bool *reused);
void mp_slabs_give(mp_slabs *slabs, mp_heap *heap, mp_slot slot);
/* Gives back the free pages of slabs left alone since the last sweep, or of all of them.
 * Returns whether a later sweep would find more. */
bool mp_slabs_sweep(mp_slabs *slabs, mp_heap *heap, bool all);
void mp_slabs_destroy(mp_slabs *slabs);

#endif
