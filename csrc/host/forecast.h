/* How much of a block will stay unwritten, going by the last two of just its size and kind. Loops
 * ask for the same oversized buffer on every turn, and its unwritten part should not push out the
 * cache. After a wrong forecast the janitor does that instead, a tick late. */
#ifndef MP_FORECAST_H
#define MP_FORECAST_H

#include "core/table.h"

enum { MP_FORECAST_BITS = 6 };

typedef struct {
    uint64_t key;
    size_t last, before_last;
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

static inline void mp_forecast_learn(mp_forecasts *forecasts, uint64_t key, size_t unwritten) {
    mp_forecast *entry = mp_forecast_slot(forecasts, key);
    if (entry->key == key) *entry = (mp_forecast){key, unwritten, entry->last};
    else if (unwritten) *entry = (mp_forecast){key, unwritten, 0};
}

#endif
