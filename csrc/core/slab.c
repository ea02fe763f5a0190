#include "core/slab.h"

#include <stdlib.h>

#include "os/os.h"

_Atomic(mp_slab_entry *) mp_slab_map[MP_SLAB_MAP_SIZE];

enum { SWEEPS_UNTIL_IDLE = 2 };

/* Leaves are mapped, not allocated, so that only the entries in use take memory. They are shared
 * by all pools and never freed. */
static mp_slab_entry *map_entry(uintptr_t start) {
    uintptr_t number = start >> MP_SLAB_BITS;
    if (number / MP_SLAB_MAP_SIZE >= MP_SLAB_MAP_SIZE) return NULL;
    _Atomic(mp_slab_entry *) *root = &mp_slab_map[number / MP_SLAB_MAP_SIZE];
    mp_slab_entry *leaf = *root;
    if (!leaf) {
        size_t size = MP_SLAB_MAP_SIZE * sizeof *leaf;
        mp_slab_entry *mapped = (mp_slab_entry *)mp_os_map(size, mp_os_page_size());
        if (!mapped) return NULL;
        if (atomic_compare_exchange_strong(root, &leaf, mapped)) leaf = mapped;
        else mp_os_unmap((uintptr_t)mapped, size);
    }
    return &leaf[number % MP_SLAB_MAP_SIZE];
}

static mp_slab *create(mp_slabs *slabs, mp_heap *heap, unsigned list) {
    unsigned size_class = list % MP_CLASSES;
    size_t slot_size = mp_class_size(size_class), count = MP_SLAB_SIZE / slot_size;
    /* One more tag, always 0, answers for the unused end of the slab. */
    mp_slab *slab = calloc(1, sizeof *slab + (count + 1) * sizeof slab->tags[0]);
    if (!slab) return NULL;
    mp_shape shape = {.size = MP_SLAB_SIZE, .alignment = MP_SLAB_SIZE};
    mp_block block = mp_heap_take(heap, shape, MP_FOR_ANYTHING);
    mp_slab_entry *entry = block.extent ? map_entry(block.extent->range.start) : NULL;
    if (!entry) {
        if (block.extent) mp_heap_give(heap, block.extent);
        free(slab);
        return NULL;
    }
    block.extent->requested = 0;
    slab->owner = slabs;
    slab->extent = block.extent;
    slab->size_class = (uint16_t)size_class;
    slab->list = (uint16_t)list;
    slab->slot_size = (uint32_t)slot_size;
    slab->slot_count = (uint16_t)count;
    slab->reciprocal = (uint32_t)(UINT32_MAX / slot_size + 1);
    slab->first_fresh = block.reused ? slab->slot_count : 0;
    for (size_t slot = 0; slot < count; slot += 64)
        slab->free_slots[slot / 64] = ~0ull >> mp_excess(slot + 64, count);
    LIST_INSERT_HEAD(&slabs->with_room[list], slab, in_class);
    slabs->count++;
    *entry = slab;
    return slab;
}

static void forget(mp_slab *slab) {
    *map_entry(slab->extent->range.start) = NULL;
    LIST_REMOVE(slab, in_class);
    free(slab);
}

static void dissolve(mp_slabs *slabs, mp_heap *heap, mp_slab *slab) {
    mp_extent *extent = slab->extent;
    slabs->released_bytes -=
        (size_t)__builtin_popcount(slab->released) * heap->space.backend->page_size;
    slabs->count--;
    if (slab->released) extent->unproven = true;
    void *start = (void *)extent->range.start;
    mp_slab_notes *notes;
    LIST_FOREACH(notes, &slabs->notes, in_slabs) {
        uintptr_t noted = mp_slab_last_byte(start);
        atomic_compare_exchange_strong(&mp_slab_note_for(notes, start)->last_byte, &noted, 0);
    }
    forget(slab);
    mp_heap_give(heap, extent);
}

mp_slot mp_slabs_take(mp_slabs *slabs, mp_heap *heap, unsigned lane, unsigned size_class,
                      bool *reused) {
    unsigned list = lane * MP_CLASSES + size_class;
    mp_slab *slab = LIST_FIRST(&slabs->with_room[list]);
    if (!slab && !(slab = create(slabs, heap, list))) return (mp_slot){0};
    size_t word = 0;
    while (!slab->free_slots[word]) word++;
    size_t slot = word * 64 + (size_t)__builtin_ctzll(slab->free_slots[word]);
    slab->free_slots[word] &= slab->free_slots[word] - 1;

    *reused = slot < slab->first_fresh;
    if (!*reused) slab->first_fresh = (uint16_t)(slot + 1);
    if (slab->released) {
        size_t page_size = heap->space.backend->page_size;
        unsigned revived = slab->released & mp_slab_pages_under(slab, slot, page_size);
        slab->released &= (uint16_t)~revived;
        slabs->released_bytes -= (size_t)__builtin_popcount(revived) * page_size;
        if (revived) *reused = false;
    }
    slab->sweeps_due = SWEEPS_UNTIL_IDLE;
    slabs->taken_bytes += slab->slot_size;
    if (++slab->taken == slab->slot_count) {
        LIST_REMOVE(slab, in_class);
        LIST_INSERT_HEAD(&slabs->full, slab, in_class);
    }
    return (mp_slot){(void *)(slab->extent->range.start + slot * slab->slot_size),
                     &slab->tags[slot]};
}

void mp_slabs_give(mp_slabs *slabs, mp_heap *heap, mp_slot given) {
    mp_slab *slab = mp_slab_of(given.address);
    size_t slot = (size_t)(given.tag - slab->tags);
    slab->free_slots[slot / 64] |= 1ull << slot % 64;
    slab->sweeps_due = SWEEPS_UNTIL_IDLE;
    slabs->taken_bytes -= slab->slot_size;
    if (slab->taken-- == slab->slot_count) {
        LIST_REMOVE(slab, in_class);
        LIST_INSERT_HEAD(&slabs->with_room[slab->list], slab, in_class);
    }
    /* A list keeps its only slab, or one block in a loop would make a slab on every turn. */
    bool is_alone = LIST_FIRST(&slabs->with_room[slab->list]) == slab && !LIST_NEXT(slab, in_class);
    if (!slab->taken && !is_alone) dissolve(slabs, heap, slab);
}

static void release_free_pages(mp_slabs *slabs, const mp_backend *backend, mp_slab *slab) {
    if (!backend->demand_paged) return;
    size_t page_size = backend->page_size, page_count = MP_SLAB_SIZE / page_size;
    unsigned kept = slab->released;
    for (size_t slot = 0; slot < slab->slot_count; slot++)
        if (!(slab->free_slots[slot / 64] >> slot % 64 & 1))
            kept |= mp_slab_pages_under(slab, slot, page_size);
    uintptr_t start = slab->extent->range.start;
    for (size_t first = 0, end; first < page_count; first = end + 1) {
        for (end = first; end < page_count && !(kept >> end & 1);) end++;
        mp_range pages = {start + first * page_size, start + end * page_size};
        if (first == end || !backend->release(backend, pages, pages)) continue;
        slab->released |= (uint16_t)((1u << end) - (1u << first));
        slabs->released_bytes += mp_length(pages);
    }
}

bool mp_slabs_sweep(mp_slabs *slabs, mp_heap *heap, bool all) {
    bool more = false;
    for (unsigned list = 0; list < MP_SLAB_LISTS; list++) {
        for (mp_slab *slab = LIST_FIRST(&slabs->with_room[list]), *next; slab; slab = next) {
            next = LIST_NEXT(slab, in_class);
            if (!slab->sweeps_due) continue;
            slab->sweeps_due = all ? 0 : slab->sweeps_due - 1;
            if (slab->sweeps_due) more = true;
            else if (slab->taken) release_free_pages(slabs, heap->space.backend, slab);
            else dissolve(slabs, heap, slab);
        }
    }
    return more;
}

void mp_slabs_destroy(mp_slabs *slabs) {
    for (unsigned list = 0; list < MP_SLAB_LISTS; list++)
        while (!LIST_EMPTY(&slabs->with_room[list]))
            forget(LIST_FIRST(&slabs->with_room[list]));
    while (!LIST_EMPTY(&slabs->full)) forget(LIST_FIRST(&slabs->full));
}
