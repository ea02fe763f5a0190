/* The hash table: linear probing, at most half full, by an address or any other integer.
 *
 * An entry is a struct of the caller's that starts with its uint64_t key. Key 0 marks a vacant
 * slot, and is never stored. Every call takes the entry's size, so that it is a constant where the
 * call is inlined. Entries move when the table is reserved or one is removed. Callers take turns,
 * though any number may search at once. */
#ifndef MP_TABLE_H
#define MP_TABLE_H

#include <stdbool.h>

#include "os/sizes.h"

/* 2^64 over the golden ratio. A product's high bits depend on every bit of the other factor. */
#define MP_HASH_FACTOR UINT64_C(0x9E3779B97F4A7C15)

/* All zeros is an empty table. */
typedef struct {
    char *slots;
    size_t count, capacity; /* the capacity is 0 or a power of two */
    unsigned shift;         /* from a hash to a slot's number */
} mp_table;

void mp_table_destroy(mp_table *table); /* leaves it empty */
bool mp_table_grow(mp_table *table, size_t entry_size, size_t count);

/* Makes room for `more` insertions, which then cannot fail. False if there is no memory. */
static inline bool mp_table_reserve(mp_table *table, size_t entry_size, size_t more) {
    return table->count + more <= table->capacity / 2 ||
           mp_table_grow(table, entry_size, table->count + more);
}

static inline size_t mp_table_home(const mp_table *table, uint64_t key) {
    return key * MP_HASH_FACTOR >> table->shift;
}

static inline uint64_t *mp_table_slot(const mp_table *table, size_t entry_size, size_t at) {
    return (uint64_t *)(table->slots + at * entry_size);
}

/* The key's entry, or else the vacant slot where it belongs. The table must have been reserved. */
static inline uint64_t *mp_table_probe(const mp_table *table, size_t entry_size, uint64_t key) {
    for (size_t at = mp_table_home(table, key);; at = (at + 1) & (table->capacity - 1)) {
        uint64_t *slot = mp_table_slot(table, entry_size, at);
        if (*slot == key || !*slot) return slot;
    }
}

/* NULL if the key is absent. */
static inline void *mp_table_find(const mp_table *table, size_t entry_size, uint64_t key) {
    uint64_t *slot = table->count ? mp_table_probe(table, entry_size, key) : NULL;
    return slot && *slot ? slot : NULL;
}

/* The key's entry. If it is new, the caller fills in all but the key. Needs reserved room. */
static inline void *mp_table_insert(mp_table *table, size_t entry_size, uint64_t key) {
    uint64_t *slot = mp_table_probe(table, entry_size, key);
    table->count += !*slot;
    *slot = key;
    return slot;
}

/* Later entries of the run move into the hole, so that no search has to pass a vacant slot. */
static inline void mp_table_remove(mp_table *table, size_t entry_size, void *entry) {
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)((char *)entry - table->slots) / entry_size;
    for (size_t at = (hole + 1) & mask;; at = (at + 1) & mask) {
        uint64_t *slot = mp_table_slot(table, entry_size, at);
        if (!*slot) break;
        if (((at - mp_table_home(table, *slot)) & mask) < ((at - hole) & mask)) continue;
        __builtin_memcpy(mp_table_slot(table, entry_size, hole), slot, entry_size);
        hole = at;
    }
    *mp_table_slot(table, entry_size, hole) = 0;
    table->count--;
}

/* The entry after `previous`, or given NULL the first, in no useful order. NULL at the end. */
void *mp_table_next(const mp_table *table, size_t entry_size, const void *previous);

#endif
