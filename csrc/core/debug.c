#include "core/debug.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/bytes.h"

#define QUARANTINE_BYTES (64 * MP_MIB)

enum { GUARD = 0xFD, FREED = 0xDD, RECORD_WEIGHT = 1024 };

typedef struct record {
    unsigned char *address; /* as the user sees it */
    size_t size;
    bool freed;
    block whole;
    mp_link in_list;
} record;

struct mp_debug {
    void *by_address; /* a search tree of every record */
    mp_list live, quarantined;
    size_t quarantine_weight;
};

/* It points to code and publishes no data, so any order would do. */
static _Atomic(mp_reporter) reporter;

void mp_enable_debug(mp_reporter report) {
    reporter = report;
}

struct mp_debug *mp_debug_create(void) {
    return reporter ? calloc(1, sizeof(struct mp_debug)) : NULL;
}

static int compare(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const record *)a)->address;
    uintptr_t right = (uintptr_t)((const record *)b)->address;
    return (left > right) - (left < right);
}

/* Repairs the pattern, so that each mistake is reported once. */
static void expect(const record *entry, ptrdiff_t from, size_t count, int pattern,
                   const char *mistake) {
    unsigned char *bytes = entry->address + from;
    if (mp_is_filled_with(bytes, count, pattern)) return;
    ptrdiff_t at = from;
    while (entry->address[at] == pattern)
        at++;
    memset(bytes, pattern, count);
    char message[160];
    snprintf(message, sizeof message, "%s: byte %td of the block of %zu bytes at %p was written",
             mistake, at, entry->size, (void *)entry->address);
    reporter(message);
}

static void verify(const record *entry) {
    expect(entry, -MP_GUARD_BYTES, MP_GUARD_BYTES, GUARD, "underrun");
    expect(entry, (ptrdiff_t)entry->size, MP_GUARD_BYTES, GUARD, "overrun");
    if (entry->freed) expect(entry, 0, entry->size, FREED, "write after free");
}

static void discard(mp_pool *pool, mp_list *list, record *entry) {
    verify(entry);
    mp_list_remove(list, &entry->in_list);
    tdelete(entry, &pool->debug->by_address, compare);
    pool->uncounted_bytes -= entry->whole.size - (entry->freed ? 0 : entry->size);
    give(pool, &entry->whole, NULL);
    free(entry);
}

static void shorten_quarantine(mp_pool *pool, size_t weight) {
    struct mp_debug *debug = pool->debug;
    while (debug->quarantine_weight > weight) {
        record *oldest = MP_ITEM(debug->quarantined.first, record, in_list);
        debug->quarantine_weight -= oldest->size + RECORD_WEIGHT;
        discard(pool, &debug->quarantined, oldest);
    }
}

void *mp_debug_adopt(mp_pool *pool, const block *whole, size_t size, size_t alignment) {
    unsigned char *address = (unsigned char *)whole->address + alignment;
    record *entry = malloc(sizeof *entry);
    if (entry) *entry = (record){.address = address, .size = size, .whole = *whole};
    if (!entry || !tsearch(entry, &pool->debug->by_address, compare)) {
        free(entry);
        give(pool, whole, NULL);
        return NULL;
    }
    mp_list_append(&pool->debug->live, &entry->in_list);
    pool->uncounted_bytes += whole->size - size;
    memset(address - MP_GUARD_BYTES, GUARD, MP_GUARD_BYTES);
    memset(address + size, GUARD, MP_GUARD_BYTES);
    return address;
}

static record *record_of(mp_pool *pool, void *address) {
    record **found = tfind(&(record){.address = address}, &pool->debug->by_address, compare);
    return found ? *found : NULL;
}

mp_status mp_debug_size_of(mp_pool *pool, void *address, size_t *size) {
    const record *entry = record_of(pool, address);
    if (entry && !entry->freed) {
        *size = entry->size;
        return MP_OK;
    }
    if (!mp_space_extent_at(&pool->heap.space, (uintptr_t)address)) return MP_FOREIGN;
    char message[160];
    if (entry) {
        snprintf(message, sizeof message, "double free: of the block of %zu bytes at %p",
                 entry->size, address);
    } else {
        snprintf(message, sizeof message, "invalid free: no live block starts at %p", address);
    }
    reporter(message);
    return MP_NOT_LIVE;
}

void mp_debug_quarantine(mp_pool *pool, void *address) {
    struct mp_debug *debug = pool->debug;
    record *entry = record_of(pool, address);
    verify(entry);
    memset(address, FREED, entry->size);
    entry->freed = true;
    pool->uncounted_bytes += entry->size;
    shorten_quarantine(pool, mp_excess(QUARANTINE_BYTES, entry->size));
    mp_list_remove(&debug->live, &entry->in_list);
    mp_list_append(&debug->quarantined, &entry->in_list);
    debug->quarantine_weight += entry->size + RECORD_WEIGHT;
}

void mp_debug_verify(mp_pool *pool) {
    MP_FOR_EACH(record, entry, &pool->debug->live, in_list)
        verify(entry);
    MP_FOR_EACH(record, entry, &pool->debug->quarantined, in_list)
        verify(entry);
}

void mp_debug_verify_all(void) {
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->debug) continue;
        mp_lock(pool);
        mp_debug_verify(pool);
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
}

void mp_debug_empty_quarantine(mp_pool *pool) {
    shorten_quarantine(pool, 0);
}

void mp_debug_destroy(mp_pool *pool) {
    mp_list *live = &pool->debug->live;
    mp_debug_empty_quarantine(pool);
    MP_FOR_EACH(record, entry, live, in_list)
        discard(pool, live, entry);
    free(pool->debug);
}
