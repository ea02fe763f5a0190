#include "trace/memory.h"

#include <stdatomic.h>
#include <string.h>

#include "os/os.h"

enum { HEADER = 64, FEWEST_BITS = 6 }; /* the header holds the mapping's length */

static atomic_size_t own_bytes;

static size_t *header_of(void *block) {
    return (size_t *)((char *)block - HEADER);
}

void *mp_trace_grow(void *block, size_t size) {
    size_t length = mp_round_up(HEADER + size, mp_os_page_size());
    if (block && length <= *header_of(block)) return block;
    char *pages = mp_os_map(length, mp_os_page_size());
    if (!pages) return NULL;
    own_bytes += length;
    if (block) memcpy(pages, header_of(block), *header_of(block));
    *(size_t *)pages = length;
    mp_trace_free(block);
    return pages + HEADER;
}

void mp_trace_free(void *block) {
    if (!block) return;
    own_bytes -= *header_of(block);
    mp_os_unmap(mp_range_at((uintptr_t)header_of(block), *header_of(block)));
}

size_t mp_trace_own_bytes(void) {
    return own_bytes;
}

bool mp_trace_grow_table(mp_table *table, size_t entry_size) {
    unsigned bits = table->capacity ? mp_log2(table->capacity) + 1 : FEWEST_BITS;
    size_t capacity = (size_t)1 << bits;
    char *slots = mp_trace_grow(NULL, capacity * entry_size);
    if (!slots) return false;
    mp_table larger = {slots, table->count, capacity, 64 - bits};
    for (uint64_t *entry = mp_table_next(table, entry_size, NULL); entry;
         entry = mp_table_next(table, entry_size, entry))
        memcpy(mp_table_probe(&larger, entry_size, *entry), entry, entry_size);
    mp_trace_free(table->slots);
    *table = larger;
    return true;
}
