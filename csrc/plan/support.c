#include "plan/support.h"

#include <stdlib.h>
#include <string.h>

int64_t mp_gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

int64_t mp_lcm(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a / mp_gcd(a, b), b, &product) ? INT64_MAX : product;
}

struct mp_scratch_block {
    struct mp_scratch_block *next;
    max_align_t data[];
};

void *mp_scratch_take(mp_scratch *scratch, size_t count, size_t size) {
    struct mp_scratch_block *block = calloc(1, sizeof *block + count * size);
    if (!block) {
        scratch->failed = true;
        return NULL;
    }
    block->next = scratch->blocks;
    scratch->blocks = block;
    return block->data;
}

void mp_scratch_free(mp_scratch *scratch) {
    for (struct mp_scratch_block *block = scratch->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *scratch = (mp_scratch){0};
}

static void insertion_sort(mp_keyed *entries, int count) {
    for (int i = 1; i < count; i++) {
        mp_keyed entry = entries[i];
        int j = i;
        for (; j > 0 && entries[j - 1].key > entry.key; j--)
            entries[j] = entries[j - 1];
        entries[j] = entry;
    }
}

void mp_sort(mp_keyed *entries, int count) {
    if (count < 64) {
        insertion_sort(entries, count);
        return;
    }
    /* Digits are taken from the distance to the least key, and skipped where none differ. */
    int64_t least = INT64_MAX;
    for (int i = 0; i < count; i++)
        least = mp_min(least, entries[i].key);
    uint64_t base = (uint64_t)least;
    uint64_t used_bits = 0;
    for (int i = 0; i < count; i++)
        used_bits |= (uint64_t)entries[i].key - base;

    mp_keyed *from = entries;
    mp_keyed *to = entries + count;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(used_bits >> shift & 255)) continue;
        int starts[257] = {0};
        for (int i = 0; i < count; i++)
            starts[(((uint64_t)from[i].key - base) >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++)
            starts[digit + 1] += starts[digit];
        for (int i = 0; i < count; i++)
            to[starts[((uint64_t)from[i].key - base) >> shift & 255]++] = from[i];
        mp_keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != entries) memcpy(entries, from, (size_t)count * sizeof *entries);
}
