/* The tracer's own memory, which comes straight from the system. So it can be told from the
 * program's, and our thread never makes glibc reserve 64 MiB of addresses for another heap. */
#ifndef MP_TRACE_MEMORY_H
#define MP_TRACE_MEMORY_H

#include "core/table.h"

/* Like realloc, but new bytes are zero, and nothing shrinks. */
void *mp_trace_grow(void *block, size_t size);
void mp_trace_free(void *block);
size_t mp_trace_own_bytes(void);

/* In place of mp_table_reserve, for one more entry, and of mp_table_destroy. */
bool mp_trace_grow_table(mp_table *table, size_t entry_size);
static inline bool mp_trace_reserve(mp_table *table, size_t entry_size) {
    return table->count < table->capacity / 2 || mp_trace_grow_table(table, entry_size);
}
static inline void mp_trace_free_table(mp_table *table) {
    mp_trace_free(table->slots);
}

#endif
