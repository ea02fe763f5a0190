/* What glibc's malloc would have done with the same requests, in two numbers. It is the yardstick:
 * where it would hand out the same old pages, the pool need take no care, and where it would go to
 * the kernel, the pool can afford to.
 *
 * glibc maps a block of its threshold or more, and unmaps it when it is freed; that raises the
 * threshold to the block's size, up to 32 MiB. Other blocks come from a heap, which is trimmed
 * when twice the threshold is free, padding included. */
#ifndef MP_MALLOC_MODEL_H
#define MP_MALLOC_MODEL_H

#include <stdbool.h>

#include "os/sizes.h"

#define MP_LEAST_THRESHOLD (128 * MP_KIB)
#define MP_MOST_THRESHOLD (32 * MP_MIB)
#define MP_TOP_PAD (128 * MP_KIB) /* by which the heap outgrows its blocks */

/* All zeros is the start. */
typedef struct {
    size_t largest_unmapped;
    size_t free_bytes, written_bytes; /* in its heap, and those of them that hold memory */
} mp_malloc_model;

typedef enum {
    MP_WOULD_MAP,
    MP_WOULD_GROW,
    MP_WOULD_REUSE,
    MP_WOULD_REUSE_WRITTEN,
} mp_malloc_choice;

static inline size_t mp_malloc_threshold(const mp_malloc_model *model) {
    return mp_max(model->largest_unmapped + 1, MP_LEAST_THRESHOLD);
}

static inline mp_malloc_choice mp_model_malloc(mp_malloc_model *model, size_t size) {
    if (size > model->free_bytes && size >= mp_malloc_threshold(model)) return MP_WOULD_MAP;
    mp_malloc_choice choice = size <= model->written_bytes ? MP_WOULD_REUSE_WRITTEN
                              : size <= model->free_bytes  ? MP_WOULD_REUSE
                                                           : MP_WOULD_GROW;
    model->free_bytes = mp_excess(model->free_bytes, size);
    model->written_bytes = mp_excess(model->written_bytes, size);
    return choice;
}

/* Returns whether the threshold rose past a step, of which there are eight to a doubling. */
static inline bool mp_model_free(mp_malloc_model *model, size_t size, bool was_mapped,
                                 size_t written) {
    if (was_mapped) {
        size_t before = model->largest_unmapped;
        if (size < mp_malloc_threshold(model) || size >= MP_MOST_THRESHOLD) return false;
        model->largest_unmapped = mp_round_up(size, 4096);
        return (before ^ model->largest_unmapped) >> (mp_log2(size) - 3);
    }
    model->free_bytes += size;
    model->written_bytes += mp_min(written, size);
    if (model->free_bytes + MP_TOP_PAD >= 2 * mp_malloc_threshold(model))
        model->free_bytes = model->written_bytes = 0;
    return false;
}

#endif
