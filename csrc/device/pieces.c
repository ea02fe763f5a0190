#include "device/pieces.h"

#include "core/pool.h"
#include "core/room.h"

/* Each piece costs three calls, and each end of a live block may hold on to one. */
#define PIECE (20 * MP_MIB)
#define HUGE_GROWTH (512 * MP_MIB) /* from here up, pieces are twice the size */

typedef struct {
    uint64_t start;
    size_t size;
} mapping;

static const mp_cuda *device_of(const mp_space *space) {
    return (const mp_cuda *)space->backend;
}

/* Whose new memory is until it is handed out. A stream's own merges with what it has freed. */
static uint64_t tag_for_new(uint64_t tag) {
    return !(tag & MP_SMALL_BIT) && mp_is_ordinary_stream(tag) ? tag
                                                               : MP_ANYONE | (tag & MP_SMALL_BIT);
}

static mp_extent *add_segment(mp_space *space, mp_shape shape, size_t allowed, size_t *needed) {
    *needed = mp_round_up(shape.size + mp_excess(shape.alignment, MP_DEVICE_ALIGNMENT), MP_GRANULE);
    mp_extent *segment = *needed <= allowed ? mp_space_reserve(space, *needed) : NULL;
    if (segment) segment = mp_owners_cache(space, segment, tag_for_new(shape.owner));
    return segment && mp_place(shape, segment->range.start).end <= segment->range.end ? segment
                                                                                      : NULL;
}

static mp_room room_in(mp_extent *vacant, mp_shape shape) {
    uint64_t tag = tag_for_new(shape.owner);
    mp_range run = {
        mp_is_open_to(vacant->before, tag) ? vacant->before->range.start : vacant->range.start,
        mp_is_open_to(vacant->after, tag) ? vacant->after->range.end : vacant->range.end};
    mp_room room = {vacant, mp_place(shape, run.start)};
    return room.block.end <= run.end && mp_length(mp_fresh_part(room, MP_GRANULE)) ? room
                                                                                   : (mp_room){0};
}

/* Addresses cost nothing, and blocks in one segment can always merge. */
static mp_extent *reserve_addresses(mp_space *space, mp_shape shape) {
    size_t least = mp_round_up(shape.size + shape.alignment, MP_GRANULE);
    size_t size =
        mp_round_up((shape.owner & MP_SMALL_BIT ? 2 : 4) * space->backend->memory_size, MP_GRANULE);
    for (;; size = mp_round_up(size / 4, MP_GRANULE)) {
        mp_extent *vacant = mp_space_reserve(space, mp_max(size, least));
        if (vacant || size <= least || mp_cuda_error() != MP_CUDA_ERROR_OUT_OF_MEMORY)
            return vacant;
    }
}

static mp_room find_room(mp_pieces_held *held, mp_space *space, mp_shape shape) {
    bool is_small = shape.owner & MP_SMALL_BIT;
    mp_room best = {0};
    size_t least_fresh = SIZE_MAX;
    MP_FOR_EACH_IN(vacant, &space->vacant) {
        if (is_small != !!mp_length(mp_overlap(vacant->range, held->small_segment))) continue;
        mp_room room = room_in(vacant, shape);
        size_t fresh = room.vacant ? mp_length(mp_fresh_part(room, MP_GRANULE)) : SIZE_MAX;
        if (fresh < least_fresh) {
            best = room;
            least_fresh = fresh;
        }
    }
    mp_extent *segment = best.vacant ? NULL : reserve_addresses(space, shape);
    if (segment && is_small) held->small_segment = segment->range;
    return segment ? room_in(segment, shape) : best;
}

static mp_extent *map_under(mp_pieces_held *held, mp_space *space, mp_shape shape, size_t allowed,
                            size_t *needed) {
    mp_room room = find_room(held, space, shape);
    if (!room.vacant) return NULL;
    mp_range fresh = mp_fresh_part(room, MP_GRANULE);
    size_t piece = shape.owner & MP_SMALL_BIT       ? MP_GRANULE
                   : mp_length(fresh) < HUGE_GROWTH ? PIECE
                                                    : 2 * PIECE;
    *needed = mp_length(fresh);
    if (*needed > allowed ||
        !mp_table_reserve(&held->mappings, sizeof(mapping), *needed / piece + 1) ||
        !mp_cuda_map(device_of(space), fresh, piece))
        return NULL;
    for (uintptr_t at = fresh.start; at < fresh.end; at += piece)
        ((mapping *)mp_table_insert(&held->mappings, sizeof(mapping), at))->size =
            mp_min(piece, fresh.end - at);
    return mp_owners_cache(space, mp_space_carve(space, room.vacant, fresh),
                           tag_for_new(shape.owner));
}

mp_extent *mp_pieces_grow(mp_pieces_held *held, mp_space *space, mp_shape shape, size_t allowed,
                          size_t *needed) {
    *needed = shape.size;
    if (!mp_space_prepare(space)) return NULL;
    return space->unmapped ? add_segment(space, shape, allowed, needed)
                           : map_under(held, space, shape, allowed, needed);
}

/* Unmaps from the top, since blocks are taken from the bottom. The extent may be gone afterwards.
 */
static size_t unmap_within(mp_pieces_held *held, mp_space *space, mp_extent *cached, size_t bytes) {
    mp_range granules = mp_inner(cached->range, MP_GRANULE), gone = {0, 0};
    for (uintptr_t at = granules.end; at > granules.start && mp_length(gone) < bytes;) {
        mapping *piece = mp_table_find(&held->mappings, sizeof *piece, at -= MP_GRANULE);
        if (!piece || at + piece->size > granules.end) continue;
        if (!mp_cuda_unmap(device_of(space), mp_range_at(at, piece->size))) break;
        gone = (mp_range){at, mp_max(gone.end, at + piece->size)};
        mp_table_remove(&held->mappings, sizeof *piece, piece);
    }
    if (mp_length(gone)) mp_space_settle(space, mp_space_carve(space, cached, gone), MP_VACANT);
    return mp_length(gone);
}

static size_t free_segments(mp_space *space, size_t bytes) {
    size_t released = 0;
    MP_FOR_EACH(mp_extent, first, &space->segments, in_segments)
        if (released < bytes && first->state == MP_CACHED && !first->after &&
            mp_owner_of(first) == MP_ANYONE)
            released += mp_space_remove(space, first);
    return released;
}

size_t mp_pieces_release(mp_pieces_held *held, mp_space *space, size_t bytes) {
    if (space->unmapped) return free_segments(space, bytes);
    size_t released = 0;
    MP_FOR_EACH(mp_extent, cached, &space->by_age, by_age) {
        if (released >= bytes || !mp_space_prepare(space)) break;
        if (mp_owner_of(cached) == MP_ANYONE)
            released += unmap_within(held, space, cached, bytes - released);
    }
    return released;
}

void mp_pieces_destroy(mp_pieces_held *held, mp_space *space) {
    for (mapping *piece = NULL; (piece = mp_table_next(&held->mappings, sizeof *piece, piece));)
        mp_cuda_unmap(device_of(space), mp_range_at(piece->start, piece->size));
    mp_table_destroy(&held->mappings);
    mp_space_destroy(space);
}
