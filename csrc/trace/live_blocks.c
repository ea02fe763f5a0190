#include "trace/live_blocks.h"

enum { FIRST_BITS = 10 };

static size_t capacity(const mp_live_blocks *table) {
    return table->slots ? (size_t)1 << table->bits : 0;
}

bool mp_live_blocks_grow(mp_live_blocks *table) {
    mp_live_blocks larger = {NULL, table->count, table->slots ? table->bits + 1 : FIRST_BITS};
    if (!(larger.slots = calloc((size_t)1 << larger.bits, sizeof *larger.slots))) return false;
    for (size_t at = 0; at < capacity(table); at++)
        if (table->slots[at].address)
            *mp_live_blocks_slot(&larger, table->slots[at].address) = table->slots[at];
    free(table->slots);
    *table = larger;
    return true;
}

/* Later entries of the run move into the hole, so no search ever has to pass a vacant slot. */
void mp_live_blocks_remove(mp_live_blocks *table, mp_live_block *slot) {
    size_t mask = capacity(table) - 1, hole = (size_t)(slot - table->slots);
    for (size_t at = (hole + 1) & mask; table->slots[at].address; at = (at + 1) & mask) {
        size_t home = table->slots[at].address * MP_HASH_FACTOR >> (64 - table->bits);
        if (((at - home) & mask) >= ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    }
    table->slots[hole].address = 0;
    table->count--;
}
