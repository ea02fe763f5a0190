#include "replay/recording.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

void mp_recording_clear(mp_recording *recording) {
    free(recording->requests);
    free(recording->sightings);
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
    recording->requests[recording->count] = (mp_request){size, 0, plannable};
    return recording->count++;
}

/* The entry for `block`, or the empty one where it belongs. */
static mp_sighting *probe(mp_sighting *sightings, size_t capacity, const void *block) {
    size_t i = (uintptr_t)block * 0x9e3779b97f4a7c15u >> (64 - mp_log2(capacity));
    while (sightings[i].block && sightings[i].block != block) i = (i + 1) & (capacity - 1);
    return &sightings[i];
}

static bool grow_sightings(mp_recording *recording) {
    size_t capacity = mp_max(2 * recording->sighting_capacity, FIRST_CAPACITY);
    mp_sighting *sightings = calloc(capacity, sizeof *sightings);
    if (!sightings) return false;
    for (size_t i = 0; i < recording->sighting_capacity; i++) {
        mp_sighting old = recording->sightings[i];
        if (old.block) *probe(sightings, capacity, old.block) = old;
    }
    free(recording->sightings);
    recording->sightings = sightings;
    recording->sighting_capacity = capacity;
    return true;
}

void mp_recording_place(mp_recording *recording, size_t ticket, const void *block) {
    if (ticket >= recording->count) return;
    if (2 * recording->sighting_count >= recording->sighting_capacity &&
        !grow_sightings(recording)) {
        recording->failed = true;
        return;
    }
    mp_sighting *entry = probe(recording->sightings, recording->sighting_capacity, block);
    recording->sighting_count += !entry->block;
    *entry = (mp_sighting){block, ticket};
    recording->requests[ticket].died = 0; /* a block that is resized lives on at its new address */
}

size_t mp_recording_find(const mp_recording *recording, const void *block) {
    if (!recording->sightings) return MP_NO_TICKET;
    mp_sighting *entry = probe(recording->sightings, recording->sighting_capacity, block);
    return entry->block && !recording->requests[entry->ticket].died ? entry->ticket : MP_NO_TICKET;
}
