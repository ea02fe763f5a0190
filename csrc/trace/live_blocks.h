/* The blocks that a trace has seen allocated and not yet freed, by address. */
#ifndef MP_TRACE_LIVE_BLOCKS_H
#define MP_TRACE_LIVE_BLOCKS_H

#include "trace/growth.h"

typedef struct {
    uintptr_t address; /* 0 in a vacant slot */
    size_t size;
    uint32_t site, span;
} mp_live_block;

/* Linear probing, at most three quarters full. All zeros is an empty table. */
typedef struct {
    mp_live_block *slots;
    size_t count;
    unsigned bits;
} mp_live_blocks;

/* The slot that holds `address`, or else the vacant one where it belongs. The table has slots. */
static inline mp_live_block *mp_live_blocks_slot(const mp_live_blocks *table, uintptr_t address) {
    size_t mask = ((size_t)1 << table->bits) - 1;
    size_t at = address * MP_HASH_FACTOR >> (64 - table->bits);
    while (table->slots[at].address && table->slots[at].address != address) at = (at + 1) & mask;
    return &table->slots[at];
}

static inline mp_live_block *mp_live_blocks_find(const mp_live_blocks *table, uintptr_t address) {
    mp_live_block *slot = table->count ? mp_live_blocks_slot(table, address) : NULL;
    return slot && slot->address ? slot : NULL;
}

bool mp_live_blocks_grow(mp_live_blocks *table);

/* After this, the caller may fill one vacant slot and count it. False if there is no memory. */
static inline bool mp_live_blocks_make_room(mp_live_blocks *table) {
    return table->count < ((size_t)1 << table->bits) / 4 * 3 || mp_live_blocks_grow(table);
}

void mp_live_blocks_remove(mp_live_blocks *table, mp_live_block *slot);

#endif
