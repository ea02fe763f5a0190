#include "core/records.h"

#include "os/os.h"

#define CHUNK_SIZE (256 * MP_KIB) /* and its alignment, so that a record shows its chunk */
#define CACHE_LINE ((size_t)64)

typedef struct {
    mp_link link;
    void *freed;  /* records that were in use, each pointing to the next */
    char *unused; /* from here up none ever was */
    size_t count, capacity;
} chunk;

_Static_assert(sizeof(chunk) <= CACHE_LINE, "records start on the second line");

static void unmap(chunk *empty) {
    mp_os_unmap(mp_range_at((uintptr_t)empty, CHUNK_SIZE));
}

void *mp_record_new(mp_records *records, size_t size) {
    size = mp_round_up(size, CACHE_LINE);
    chunk *home = MP_ITEM(records->with_room.first, chunk, link);
    if (!home) {
        home = mp_os_map(CHUNK_SIZE, CHUNK_SIZE);
        if (!home) return NULL;
        *home = (chunk){.unused = (char *)home + CACHE_LINE,
                        .capacity = (CHUNK_SIZE - CACHE_LINE) / size};
        mp_list_prepend(&records->with_room, &home->link);
    }
    void *record = home->freed ? home->freed : home->unused;
    if (home->freed)
        home->freed = *(void **)record;
    else
        home->unused += size;
    if (++home->count == home->capacity) {
        mp_list_remove(&records->with_room, &home->link);
        mp_list_prepend(&records->full, &home->link);
    }
    return record;
}

void mp_record_free(mp_records *records, void *record) {
    chunk *home = (chunk *)mp_round_down((uintptr_t)record, CHUNK_SIZE);
    *(void **)record = home->freed;
    home->freed = record;
    if (home->count-- == home->capacity) {
        mp_list_remove(&records->full, &home->link);
        mp_list_prepend(&records->with_room, &home->link);
    }
    /* The only chunk with room stays, or one record in a loop would map a chunk on every turn. */
    if (home->count || records->with_room.first == records->with_room.last) return;
    mp_list_remove(&records->with_room, &home->link);
    unmap(home);
}

void mp_records_destroy(mp_records *records) {
    MP_FOR_EACH(chunk, each, &records->with_room, link)
        unmap(each);
    MP_FOR_EACH(chunk, each, &records->full, link)
        unmap(each);
}
