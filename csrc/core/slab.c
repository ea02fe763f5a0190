#include "core/slab.h"

#include <string.h>

/* Free pages may reach this, and a 32nd of the bytes in use, before any make way. */
#define MARGIN (2 * MP_MIB)

typedef unsigned __int128 two_words;

_Static_assert(MP_MOST_UNITS == 64, "a slot spans two words at most, and one word marks the bins");

static size_t bytes_of_pages(const mp_heap *heap, uint32_t pages) {
    return (size_t)__builtin_popcount(pages) * heap->space.backend->page_size;
}

static void add_to_bin(mp_slabs *slabs, mp_slab *slab, unsigned bin) {
    slab->longest_gap = (uint8_t)bin;
    mp_list_prepend(&slabs->bins[bin], &slab->in_bin);
    if (bin) slabs->filled_bins |= 1ull << (bin - 1);
}

static void remove_from_bin(mp_slabs *slabs, mp_slab *slab) {
    unsigned bin = slab->longest_gap;
    mp_list_remove(&slabs->bins[bin], &slab->in_bin);
    if (bin && !slabs->bins[bin].first) slabs->filled_bins &= ~(1ull << (bin - 1));
}

static void forget_age(mp_slabs *slabs, mp_slab *slab) {
    if (slab->used_at) mp_list_remove(&slabs->by_age, &slab->by_age);
    slab->used_at = 0;
}

static void note_use(mp_slabs *slabs, mp_slab *slab) {
    if (slab->used_at == slabs->epoch) return;
    forget_age(slabs, slab);
    slab->used_at = slabs->epoch;
    mp_list_append(&slabs->by_age, &slab->by_age);
}

static void set_map_entries(const mp_slab *slab, uintptr_t entry) {
    for (size_t offset = 0; offset < MP_SLAB_SIZE; offset += MP_MAP_UNIT)
        mp_page_map_set((char *)slab->extent->address + offset, entry, NULL);
}

static mp_slab *create(mp_slabs *slabs, mp_heap *heap) {
    mp_slab *slab = mp_record_new(&slabs->records, sizeof *slab);
    if (!slab) return NULL;
    mp_demand demand = {.size = MP_SLAB_SIZE, .alignment = MP_SLAB_SIZE, .internal = true};
    mp_block block = heap->policy->take(heap, &demand);
    if (!block.extent) {
        mp_record_free(&slabs->records, slab);
        return NULL;
    }
    block.extent->requested = 0;
    *slab = (mp_slab){.owner = slabs, .extent = block.extent};
    memset(slab->free_units, 0xFF, MP_SLAB_WORDS * sizeof *slab->free_units);
    if (mp_length(block.fresh))
        slab->released =
            mp_slab_pages_under((block.fresh.start - block.extent->range.start) / MP_UNIT,
                                mp_length(block.fresh) / MP_UNIT, heap->space.backend->page_size);
    slabs->released_bytes += bytes_of_pages(heap, slab->released);
    slabs->count++;
    add_to_bin(slabs, slab, MP_MOST_UNITS);
    set_map_entries(slab, (uintptr_t)slab | MP_SLAB_BIT);
    return slab;
}

static void dissolve(mp_slabs *slabs, mp_heap *heap, mp_slab *slab) {
    size_t released = bytes_of_pages(heap, slab->released);
    slabs->released_bytes -= released;
    slabs->count--;
    remove_from_bin(slabs, slab);
    forget_age(slabs, slab);
    set_map_entries(slab, MP_FREED_ENTRY);
    slab->extent->is_sparse = released > MP_SLAB_SIZE / 4;
    heap->policy->give(heap, slab->extent, NULL);
    mp_record_free(&slabs->records, slab);
}

static two_words words_at(const mp_slab *slab, unsigned word) {
    return (two_words)slab->free_units[word + 1] << 64 | slab->free_units[word];
}

static void flip(mp_slab *slab, size_t unit, unsigned count) {
    two_words mask = (((two_words)1 << count) - 1) << unit % 64;
    slab->free_units[unit / 64] ^= (uint64_t)mask;
    slab->free_units[unit / 64 + 1] ^= (uint64_t)(mask >> 64);
}

/* The word where the calling thread's last search ended. Threads start apart, so that the tags of
 * their slots share no cache line. */
static unsigned *own_cursor(void) {
    enum { UNSET = MP_SLAB_WORDS, STRIDE = 14 };
    static atomic_uint threads;
    static MP_THREAD_LOCAL unsigned cursor = UNSET;
    if (cursor == UNSET) cursor = atomic_fetch_add(&threads, STRIDE) % MP_SLAB_WORDS;
    return &cursor;
}

/* The first unit of a free run that is long enough, or MP_SLAB_UNITS. */
static size_t find_gap(const mp_slab *slab, unsigned count) {
    unsigned *cursor = own_cursor();
    for (unsigned tried = 0; tried < MP_SLAB_WORDS; tried++) {
        unsigned word = (*cursor + tried) % MP_SLAB_WORDS;
        two_words starts = words_at(slab, word); /* of free runs of `length` */
        for (unsigned length = 1, step; (uint64_t)starts && length < count; length += step) {
            step = (unsigned)mp_min(length, count - length);
            starts &= starts >> step;
        }
        if (!(uint64_t)starts) continue;
        *cursor = word;
        return word * 64 + (size_t)__builtin_ctzll((uint64_t)starts);
    }
    return MP_SLAB_UNITS;
}

/* The length of the free run around a free unit, exact up to MP_MOST_UNITS. */
static unsigned gap_around(const mp_slab *slab, size_t unit) {
    unsigned word = (unsigned)(unit / 64);
    unsigned bit = unit % 64;
    uint64_t below = (uint64_t)(((two_words)slab->free_units[word] << 64 |
                                 (word ? slab->free_units[word - 1] : 0)) >>
                                bit);
    uint64_t above = (uint64_t)(words_at(slab, word) >> bit);
    if (!~below || !~above) return MP_MOST_UNITS;
    return (unsigned)mp_min((size_t)(__builtin_clzll(~below) + __builtin_ctzll(~above)),
                            MP_MOST_UNITS);
}

mp_slot mp_slabs_take(mp_slabs *slabs, mp_heap *heap, unsigned units, bool *reused) {
    mp_slab *slab;
    size_t unit;
    for (;;) {
        uint64_t bins = slabs->filled_bins >> (units - 1);
        slab = bins ? MP_ITEM(slabs->bins[units + (unsigned)__builtin_ctzll(bins)].first, mp_slab,
                              in_bin)
                    : create(slabs, heap);
        if (!slab) return (mp_slot){0};
        unit = find_gap(slab, units);
        if (unit < MP_SLAB_UNITS) break;
        remove_from_bin(slabs, slab);
        add_to_bin(slabs, slab, units - 1);
    }
    flip(slab, unit, units);
    uint32_t revived =
        slab->released & mp_slab_pages_under(unit, units, heap->space.backend->page_size);
    if (revived) {
        slab->released &= ~revived;
        slabs->released_bytes -= bytes_of_pages(heap, revived);
    }
    *reused = !revived;
    slab->taken += (uint16_t)units;
    slabs->taken_bytes += units * MP_UNIT;
    note_use(slabs, slab);
    return (mp_slot){(char *)slab->extent->address + unit * MP_UNIT, &slab->tags[unit]};
}

void mp_slabs_give(mp_slabs *slabs, mp_heap *heap, void *address, unsigned units) {
    mp_slab *slab = mp_slab_of(address);
    size_t unit = (uintptr_t)address % MP_SLAB_SIZE / MP_UNIT;
    flip(slab, unit, units);
    slab->taken -= (uint16_t)units;
    slabs->taken_bytes -= units * MP_UNIT;
    note_use(slabs, slab);
    unsigned gap = slab->longest_gap < MP_MOST_UNITS ? gap_around(slab, unit) : 0;
    if (gap > slab->longest_gap) {
        remove_from_bin(slabs, slab);
        add_to_bin(slabs, slab, gap);
    }
    /* The only slab with room stays, or one block in a loop would make a slab on every turn. */
    const mp_list *roomy = &slabs->bins[MP_MOST_UNITS];
    if (!slab->taken && roomy->first != roomy->last) dissolve(slabs, heap, slab);
}

static void release_free_pages(mp_slabs *slabs, const mp_backend *backend, mp_slab *slab) {
    size_t page_size = backend->page_size;
    size_t page_count = MP_SLAB_SIZE / page_size;
    uint32_t kept = slab->released;
    for (size_t word = 0; word < MP_SLAB_WORDS; word++)
        if (~slab->free_units[word]) kept |= mp_slab_pages_under(word * 64, 64, page_size);
    uintptr_t start = slab->extent->range.start;
    mp_range owned = mp_within_segment(slab->extent, mp_outer(slab->extent->range, MP_GRANULE));
    for (size_t first = 0, end; first < page_count; first = end + 1) {
        for (end = first; end < page_count && !(kept >> end & 1);)
            end++;
        mp_range pages = {start + first * page_size, start + end * page_size};
        mp_hole hole = {pages, pages, owned, slabs->count * MP_SLAB_SIZE / MP_GRANULE};
        if (first == end || !backend->release(backend, &hole)) continue;
        slab->released |= (uint32_t)((1ull << end) - (1ull << first));
        slabs->released_bytes += mp_length(pages);
    }
}

bool mp_slabs_shed_oldest(mp_slabs *slabs, mp_heap *heap, uint32_t epoch) {
    mp_slab *slab = MP_ITEM(slabs->by_age.first, mp_slab, by_age);
    if (!slab || slab->used_at >= epoch) return false;
    forget_age(slabs, slab);
    if (slab->taken)
        release_free_pages(slabs, heap->space.backend, slab);
    else
        dissolve(slabs, heap, slab);
    return true;
}

void mp_slabs_make_way(mp_slabs *slabs, mp_heap *heap, size_t bytes) {
    size_t kept = mp_max(mp_excess(mp_slabs_cached(slabs), bytes), MARGIN + heap->used / 32);
    while (mp_slabs_cached(slabs) > kept && mp_slabs_shed_oldest(slabs, heap, UINT32_MAX)) {
    }
}
