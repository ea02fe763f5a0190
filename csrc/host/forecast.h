/* How much of a block will be written, going by the last one from the same call site.
 *
 * A site that fills its blocks is trusted with warm pages. One that asks for the same oversized
 * buffer on every turn of a loop should not push out the cache with the unwritten part; after a
 * wrong forecast the janitor does that instead, a tick late. And arrays that are written only here
 * and there are quicker in small pages than in the huge ones that NumPy asks for. That is checked
 * on every turn, by counting faults: a site that loses by it has huge pages from then on. */
#ifndef MP_FORECAST_H
#define MP_FORECAST_H

#include "core/extent.h"
#include "core/table.h"
#include "host/host.h"
#include "os/os.h"

enum { MP_FORECAST_BITS = 6, MP_CALL_SITE_BITS = 13, MP_TURNS_PER_SURVEY = 64 };

enum {
    MP_HUGE_FAULT_COST = 48, /* in small faults */
    MP_MOST_DEBT = 16384, /* faults that last about a tick of the janitor's, which thin.h needs */
};

typedef enum {
    MP_UNSEEN,
    MP_FILLED,
    MP_UNFILLED,
    MP_KEPT_BARE /* until its loan was recalled */
} mp_filling;

typedef struct {
    uint64_t key;
    size_t unwritten;
    unsigned bare_turns;  /* how many in a row looked wholly unwritten */
    size_t thin_granules; /* huge pages that the last survey found wasted */
    size_t faults_before; /* the thread's, as a turn in small pages began; or 0 */
    size_t debt;          /* faults beyond the cost of those huge pages */
} mp_forecast;

/* All zeros is the start. Keys and sites that collide replace one another. */
typedef struct {
    mp_forecast entries[1 << MP_FORECAST_BITS];
    uint8_t by_site[1 << MP_CALL_SITE_BITS], by_doubling[64]; /* the last block's mp_filling */
} mp_forecasts;

/* Each doubling of size counts as another site. */
static inline uint16_t mp_call_site_for(size_t size) {
    return (uint16_t)((mp_host_call_site() + mp_log2(size)) * MP_HASH_FACTOR >>
                      (64 - MP_CALL_SITE_BITS));
}

/* A new site is taken to do as others have with such sizes. */
static inline bool mp_forecast_fills(const mp_forecasts *forecasts, uint16_t site, size_t size) {
    return site && (forecasts->by_site[site] ?: forecasts->by_doubling[mp_log2(size)]) == MP_FILLED;
}

static inline void mp_forecast_note_filling(mp_forecasts *forecasts, const mp_extent *block,
                                            bool filled) {
    if (!block->call_site) return;
    forecasts->by_site[block->call_site] = forecasts->by_doubling[mp_log2(block->requested)] =
        filled ? MP_FILLED : MP_UNFILLED;
}

static inline uint64_t mp_forecast_key(size_t size, uint16_t site) {
    return size << 16 | site;
}

static inline mp_forecast *mp_forecast_slot(mp_forecasts *forecasts, uint64_t key) {
    return &forecasts->entries[key * MP_HASH_FACTOR >> (64 - MP_FORECAST_BITS)];
}

static inline mp_forecast mp_forecast_for(mp_forecasts *forecasts, uint64_t key) {
    const mp_forecast *entry = mp_forecast_slot(forecasts, key);
    return entry->key == key ? *entry : (mp_forecast){0};
}

/* A survey needs a turn in huge pages. */
static inline bool mp_survey_is_due(const mp_forecast *entry) {
    return entry->bare_turns % MP_TURNS_PER_SURVEY == 1;
}
static inline bool mp_follows_first_survey(const mp_forecast *entry) {
    return entry->bare_turns == 2;
}

static inline bool mp_forecast_is_thin(const mp_forecast *entry) {
    return entry->thin_granules && entry->debt <= MP_MOST_DEBT && !mp_survey_is_due(entry);
}

/* As a block is freed. Other faults are charged too, and a free by another thread may be charged
 * any number: that errs toward NumPy's own choice. */
static inline void mp_forecast_charge_faults(mp_forecasts *forecasts, uint64_t key) {
    mp_forecast *entry = mp_forecast_slot(forecasts, key);
    if (entry->key != key || !entry->faults_before) return;
    size_t faults = mp_min(mp_os_thread_faults() - entry->faults_before, UINT32_MAX);
    entry->debt = mp_excess(entry->debt + faults, entry->thin_granules * MP_HUGE_FAULT_COST);
    entry->faults_before = 0;
}

/* Returns the entry if the block looked bare, and is to be surveyed. */
static inline mp_forecast *mp_forecast_learn(mp_forecasts *forecasts, uint64_t key,
                                             size_t unwritten, bool bare) {
    mp_forecast last = mp_forecast_for(forecasts, key), *entry = mp_forecast_slot(forecasts, key);
    if (last.key || unwritten)
        *entry = (mp_forecast){key, unwritten, bare ? last.bare_turns + 1 : 0,
                               bare ? last.thin_granules : 0, .debt = last.debt};
    return bare && mp_survey_is_due(&last) && last.debt <= MP_MOST_DEBT ? entry : NULL;
}

#endif
