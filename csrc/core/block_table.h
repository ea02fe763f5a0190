/* Live extents by start address: a chained hash table, so that adding one never fails. */
#ifndef MP_BLOCK_TABLE_H
#define MP_BLOCK_TABLE_H

#include "core/extent.h"

typedef struct {
    mp_extent **chains;
    unsigned bits; /* there are 2^bits chains */
    size_t count;
} mp_block_table;

bool mp_block_table_init(mp_block_table *table);
void mp_block_table_destroy(mp_block_table *table);
void mp_block_table_add(mp_block_table *table, mp_extent *block);
void mp_block_table_remove(mp_block_table *table, mp_extent *block);
mp_extent *mp_block_table_find(const mp_block_table *table, uintptr_t start);

#endif
