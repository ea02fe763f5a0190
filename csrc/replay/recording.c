#include "replay/recording.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

typedef struct {
    uint64_t address;
    size_t ticket;
} sighting;

void mp_recording_clear(mp_recording *recording) {
    free(recording->requests);
    mp_table_destroy(&recording->sightings);
    *recording = (mp_recording){0};
}

size_t mp_recording_add(mp_recording *recording, size_t size, bool plannable) {
    if (recording->count == recording->capacity) {
        size_t capacity = mp_max(2 * recording->capacity, FIRST_CAPACITY);
        mp_request *requests = realloc(recording->requests, capacity * sizeof *requests);
        if (!requests) {
            recording->failed = true;
            return MP_NO_TICKET;
        }
        recording->requests = requests;
        recording->capacity = capacity;
    }
    recording->requests[recording->count] = (mp_request){.size = size, .plannable = plannable};
    return recording->count++;
}

void mp_recording_place(mp_recording *recording, size_t ticket, const void *block) {
    if (ticket >= recording->count) return;
    if (!mp_table_reserve(&recording->sightings, sizeof(sighting), 1)) {
        recording->failed = true;
        return;
    }
    sighting *entry = mp_table_insert(&recording->sightings, sizeof *entry, (uintptr_t)block);
    entry->ticket = ticket;
    recording->requests[ticket].died = 0; /* a block that is resized lives on at its new address */
}

size_t mp_recording_find(const mp_recording *recording, const void *block) {
    sighting *entry = mp_table_find(&recording->sightings, sizeof *entry, (uintptr_t)block);
    return entry && !recording->requests[entry->ticket].died ? entry->ticket : MP_NO_TICKET;
}
