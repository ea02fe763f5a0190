/* Arithmetic on sizes and addresses. Every `unit` is a power of two. */
#ifndef MP_SIZES_H
#define MP_SIZES_H

#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(size_t) == 8 && sizeof(uintptr_t) == 8, "mempool needs a 64-bit system");

#define MP_KIB ((size_t)1 << 10)
#define MP_MIB ((size_t)1 << 20)
#define MP_GIB ((size_t)1 << 30)

typedef struct {
    uintptr_t start, end; /* empty unless start < end */
} mp_range;

static inline size_t mp_min(size_t a, size_t b) {
    return a < b ? a : b;
}
static inline size_t mp_max(size_t a, size_t b) {
    return a > b ? a : b;
}
static inline size_t mp_excess(size_t a, size_t b) {
    return a > b ? a - b : 0;
}
static inline size_t mp_round_down(size_t value, size_t unit) {
    return value & ~(unit - 1);
}
static inline size_t mp_round_up(size_t value, size_t unit) {
    return mp_round_down(value + unit - 1, unit);
}
static inline unsigned mp_log2(size_t value) {
    return 63u - (unsigned)__builtin_clzll(value);
}

static inline size_t mp_length(mp_range range) {
    return mp_excess(range.end, range.start);
}
static inline mp_range mp_overlap(mp_range a, mp_range b) {
    return (mp_range){mp_max(a.start, b.start), mp_min(a.end, b.end)};
}
static inline mp_range mp_range_at(uintptr_t start, size_t size) {
    return (mp_range){start, start + size};
}
/* The whole units inside a range, and the units that it touches. */
static inline mp_range mp_inner(mp_range range, size_t unit) {
    return (mp_range){mp_round_up(range.start, unit), mp_round_down(range.end, unit)};
}
static inline mp_range mp_outer(mp_range range, size_t unit) {
    return (mp_range){mp_round_down(range.start, unit), mp_round_up(range.end, unit)};
}

#endif
