/* How much of a block will stay unwritten, going by the last two of just its size and kind. Loops
 * ask for the same oversized buffer on every turn, and its unwritten part should not push out the
 * cache. After a wrong forecast the janitor does that instead, a tick late.
 *
 * Arrays that are written only here and there are also quicker in small pages than in the huge ones
 * that NumPy asks for. */
#ifndef MP_FORECAST_H
#define MP_FORECAST_H

#include "core/table.h"

enum { MP_FORECAST_BITS = 6, MP_TURNS_PER_SURVEY = 64 };

typedef struct {
    uint64_t key;
    size_t last, before_last;
    unsigned bare_turns; /* how many in a row looked wholly unwritten */
    bool is_thin;        /* their huge pages were wasted, as of the last survey */
} mp_forecast;

/* All zeros is the start. Keys that collide replace one another. */
typedef struct {
    mp_forecast entries[1 << MP_FORECAST_BITS];
} mp_forecasts;

static inline uint64_t mp_forecast_key(size_t size, bool zeroed, bool native) {
    return size << 2 | zeroed << 1 | native;
}

static inline mp_forecast *mp_forecast_slot(mp_forecasts *forecasts, uint64_t key) {
    return &forecasts->entries[key * MP_HASH_FACTOR >> (64 - MP_FORECAST_BITS)];
}

static inline size_t mp_forecast_unwritten(mp_forecasts *forecasts, uint64_t key) {
    const mp_forecast *entry = mp_forecast_slot(forecasts, key);
    return entry->key == key ? mp_min(entry->last, entry->before_last) : 0;
}

/* A survey needs a turn in huge pages. */
static inline bool mp_survey_is_due(const mp_forecast *entry) { return entry->bare_turns % MP_TURNS_PER_SURVEY == 1; }

static inline bool mp_forecast_is_thin(mp_forecasts *forecasts, uint64_t key) {
    const mp_forecast *entry = mp_forecast_slot(forecasts, key);
    return entry->key == key && entry->is_thin && !mp_survey_is_due(entry);
}

/* Returns the entry if the block looked bare, and is to be surveyed. */
static inline mp_forecast *mp_forecast_learn(mp_forecasts *forecasts, uint64_t key, size_t unwritten, bool bare) {
    mp_forecast *entry = mp_forecast_slot(forecasts, key);
    if (entry->key != key && !unwritten) return NULL;
    if (entry->key != key) *entry = (mp_forecast){.key = key};
    bool is_due = bare && mp_survey_is_due(entry);
    *entry = (mp_forecast){key, unwritten, entry->last, bare ? entry->bare_turns + 1 : 0, bare && entry->is_thin};
    return is_due ? entry : NULL;
}

#endif
