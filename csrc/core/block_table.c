#include "core/block_table.h"

#include <stdlib.h>

enum { FEWEST_BITS = 8 };

static mp_extent **chain_of(const mp_block_table *table, uintptr_t start) {
    return &table->chains[start * 0x9E3779B97F4A7C15u >> (64 - table->bits)];
}

static void push(mp_block_table *table, mp_extent *block) {
    mp_extent **chain = chain_of(table, block->range.start);
    block->same_hash = *chain;
    *chain = block;
}

/* Without memory the table keeps its size, and is merely slower. */
static void rehash(mp_block_table *table, unsigned bits) {
    mp_block_table resized = {calloc((size_t)1 << bits, sizeof(mp_extent *)), bits, table->count};
    if (!resized.chains) return;
    for (size_t chain = 0; chain < (size_t)1 << table->bits; chain++) {
        for (mp_extent *block = table->chains[chain], *next; block; block = next) {
            next = block->same_hash;
            push(&resized, block);
        }
    }
    free(table->chains);
    *table = resized;
}

bool mp_block_table_init(mp_block_table *table) {
    *table = (mp_block_table){calloc(1 << FEWEST_BITS, sizeof(mp_extent *)), FEWEST_BITS, 0};
    return table->chains;
}

void mp_block_table_destroy(mp_block_table *table) { free(table->chains); }

void mp_block_table_add(mp_block_table *table, mp_extent *block) {
    push(table, block);
    if (++table->count >> table->bits) rehash(table, table->bits + 2);
}

void mp_block_table_remove(mp_block_table *table, mp_extent *block) {
    mp_extent **link = chain_of(table, block->range.start);
    while (*link != block) link = &(*link)->same_hash;
    *link = block->same_hash;
    table->count--;
    if (table->bits > FEWEST_BITS && !(table->count >> (table->bits - 5)))
        rehash(table, table->bits - 2);
}

mp_extent *mp_block_table_find(const mp_block_table *table, uintptr_t start) {
    mp_extent *block = *chain_of(table, start);
    while (block && block->range.start != start) block = block->same_hash;
    return block;
}
