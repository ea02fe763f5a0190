/* Numbered JSON values that name places or spans, each found by a key of the caller's. They are
 * copies, so a snapshot needs nothing from the interpreter. */
#ifndef MP_TRACE_LABELS_H
#define MP_TRACE_LABELS_H

#include "core/table.h"
#include "trace/growth.h"
#include "trace/text.h"

enum { MP_MAX_LABELS = 1 << 17 };

typedef struct {
    uint64_t key;
    uint32_t number;
} mp_label;

/* All zeros is empty. */
typedef struct {
    mp_text text; /* each value, and a comma */
    mp_table index;
} mp_labels;

/* `write` adds the value of `subject`, if the key is new. MP_NO_INDEX if there is no room. */
static inline uint32_t mp_labels_number(mp_labels *labels, uint64_t key,
                                        void (*write)(mp_text *, const void *subject),
                                        const void *subject) {
    mp_label *label = mp_table_find(&labels->index, sizeof *label, key |= 1);
    if (label) return label->number;
    size_t count = labels->index.count;
    size_t length = labels->text.length;
    if (count == MP_MAX_LABELS || !mp_trace_reserve(&labels->index, sizeof *label))
        return MP_NO_INDEX;
    write(&labels->text, subject);
    mp_text_put(&labels->text, ",");
    if (labels->text.failed) {
        labels->text.length = length;
        labels->text.failed = false;
        return MP_NO_INDEX;
    }
    label = mp_table_insert(&labels->index, sizeof *label, key);
    label->number = (uint32_t)count;
    return label->number;
}

static inline void mp_labels_destroy(mp_labels *labels) {
    mp_trace_free(labels->text.bytes);
    mp_trace_free_table(&labels->index);
}

#endif
