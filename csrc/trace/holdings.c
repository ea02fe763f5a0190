#include "trace/holdings.h"

/* Probing costs about the same for every 64 KiB of a block, up to a limit. */
enum { EFFORT_PER_LOOK = 1024, MOST_EFFORT_PER_BLOCK = 64, SLOTS_PER_LOOK = 1 << 14 };
enum { LONGEST_REST = 32 };

typedef struct {
    uint64_t address;
    size_t size, written;
    uint32_t site;
    uint8_t rest, rested; /* in looks: a block that has not changed is probed less often */
    bool is_new;          /* `written` is then only presumed */
} unfilled_block;

static void add_to(mp_holding *holding, const mp_holding *change) {
    holding->count += change->count;
    holding->written += change->written;
    holding->unwritten += change->unwritten;
    holding->estimated += change->estimated;
}

/* The amounts wrap round, so a change may be negative. */
static void apply(mp_holdings *holdings, mp_call_site *site, mp_holding change) {
    site->held_at_peak = mp_held_at_peak(holdings, site);
    site->held_peak_number = holdings->peak_number;
    add_to(&site->held, &change);
    add_to(&holdings->total, &change);
}

static void stop_presuming(mp_holdings *holdings, unfilled_block *block) {
    if (!block->is_new) return;
    block->is_new = false;
    holdings->new_count--;
    holdings->presumed -= block->written;
}

void mp_holdings_add_block(mp_holdings *holdings, mp_sites *sites, uint32_t site, uintptr_t address,
                           mp_amount amount, size_t kept) {
    size_t size = amount.bytes, written = size;
    if (size >= MP_SMALLEST_WATCHED &&
        mp_trace_reserve(&holdings->unfilled, sizeof(unfilled_block))) {
        written = mp_min(size, mp_max(kept, mp_excess(MP_PRESUMED_BYTES, holdings->presumed)));
        unfilled_block *block = mp_table_insert(&holdings->unfilled, sizeof *block, address);
        *block = (unfilled_block){address, size, written, site, 0, 0, true};
        holdings->new_count++;
        holdings->presumed += written;
    }
    apply(holdings, &sites->items[site], (mp_holding){amount.count, written, size - written, 0});
}

void mp_holdings_remove_block(mp_holdings *holdings, mp_sites *sites, uint32_t site,
                              uintptr_t address, mp_amount amount) {
    size_t size = amount.bytes, written = size;
    unfilled_block *block = size >= MP_SMALLEST_WATCHED
                                ? mp_table_find(&holdings->unfilled, sizeof *block, address)
                                : NULL;
    bool is_new = block && block->is_new;
    if (block) {
        written = block->written;
        stop_presuming(holdings, block);
        mp_table_remove(&holdings->unfilled, sizeof *block, block);
    }
    holdings->freed_bytes += is_new ? size : written;
    apply(holdings, &sites->items[site], (mp_holding){-amount.count, -written, written - size, 0});
}

void mp_holdings_estimate(mp_holdings *holdings, mp_call_site *site, ptrdiff_t change) {
    apply(holdings, site, (mp_holding){.estimated = (size_t)change});
}

/* Returns whether the block is now full, and so has left the table. */
static bool look_at(mp_holdings *holdings, mp_sites *sites, unfilled_block *block, mp_probe probe) {
    size_t written = probe(block->address, block->size);
    /* A fork makes pages look unwritten again. */
    if (!block->is_new) written = mp_max(written, block->written);
    stop_presuming(holdings, block);
    size_t rise = written - block->written;
    apply(holdings, &sites->items[block->site], (mp_holding){.written = rise, .unwritten = -rise});
    block->written = written;
    if (block->rested > 1) holdings->late_bytes += rise;
    block->rest = rise ? 0 : (uint8_t)mp_min(block->rest + 1u, LONGEST_REST);
    block->rested = 0;
    if (written < block->size) return false;
    mp_table_remove(&holdings->unfilled, sizeof *block, block);
    return true;
}

void mp_holdings_look(mp_holdings *holdings, mp_sites *sites, mp_probe probe) {
    mp_table *table = &holdings->unfilled;
    size_t slots = mp_min(table->capacity, SLOTS_PER_LOOK);
    size_t effort = 0;
    while (slots && table->count && effort < EFFORT_PER_LOOK) {
        size_t at = holdings->next_slot % table->capacity;
        unfilled_block *block = (unfilled_block *)mp_table_slot(table, sizeof *block, at);
        if (block->address && block->rested++ >= block->rest / 2) {
            effort += mp_min(block->size / MP_SMALLEST_WATCHED, MOST_EFFORT_PER_BLOCK);
            if (look_at(holdings, sites, block, probe)) continue; /* Another may have moved in. */
        }
        holdings->next_slot++;
        slots--;
    }
}
