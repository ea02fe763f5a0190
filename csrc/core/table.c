#include "core/table.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_BITS = 4 };

void mp_table_destroy(mp_table *table) {
    free(table->slots);
    *table = (mp_table){0};
}

bool mp_table_grow(mp_table *table, size_t entry_size, size_t count) {
    unsigned bits = (unsigned)mp_max(mp_log2(2 * count - 1) + 1, FEWEST_BITS);
    size_t capacity = (size_t)1 << bits;
    mp_table larger = {calloc(capacity, entry_size), table->count, capacity, 64 - bits};
    if (!larger.slots) return false;
    for (uint64_t *entry = NULL; (entry = mp_table_next(table, entry_size, entry));)
        memcpy(mp_table_probe(&larger, entry_size, *entry), entry, entry_size);
    free(table->slots);
    *table = larger;
    return true;
}

void *mp_table_next(const mp_table *table, size_t entry_size, const void *previous) {
    size_t at = previous ? (size_t)((const char *)previous - table->slots) / entry_size + 1 : 0;
    for (; at < table->capacity; at++)
        if (*mp_table_slot(table, entry_size, at)) return mp_table_slot(table, entry_size, at);
    return NULL;
}
