#include "plan/validate.h"

#include "plan/rankset.h"

static bool buffer_is_sound(const mp_plan_buffer *buffer) {
    return buffer->size >= 0 && buffer->alignment >= 1 &&
           (buffer->offset == MP_PLAN_NONE ||
            (buffer->offset >= 0 && buffer->offset % buffer->alignment == 0));
}

static bool use_is_sound(const mp_plan_request *request, const mp_plan_use *use) {
    if (use->buffer < 0 || use->buffer >= request->buffer_count) return false;
    if (use->lower >= use->upper || use->begin < 0 || use->begin >= use->end) return false;
    if (use->end > request->buffers[use->buffer].size) return false;
    return use == request->uses || use[-1].buffer < use->buffer ||
           (use[-1].buffer == use->buffer && use[-1].upper <= use->lower);
}

mp_plan_status mp_validate_request(const mp_plan_request *request, int64_t padding,
                                   int64_t culprits[2]) {
    if (request->buffer_count < 0 || request->buffer_count > MP_PLAN_MAX_BUFFERS ||
        request->use_count < 0 || request->use_count > MP_PLAN_MAX_USES ||
        request->capacity < MP_PLAN_NONE || !(request->time_limit >= 0))
        return MP_PLAN_MALFORMED;
    /* No plan tried is higher than everything stacked on the highest fixed offset, so once
     * that fits, the algorithms need no overflow checks. */
    int64_t room = MP_PLAN_MAX_BYTES;
    int64_t highest_fixed = 0;
    for (int64_t i = 0; i < request->buffer_count; i++) {
        const mp_plan_buffer *buffer = &request->buffers[i];
        culprits[0] = i;
        if (!buffer_is_sound(buffer)) return MP_PLAN_MALFORMED;
        if ((room -= buffer->size) < 0 || (room -= mp_max(buffer->alignment, padding) - 1) < 0)
            return MP_PLAN_OVERFLOW;
        highest_fixed = mp_max(highest_fixed, buffer->offset);
        if (highest_fixed > room) return MP_PLAN_OVERFLOW;
    }
    culprits[0] = MP_PLAN_NONE;
    for (int64_t i = 0; i < request->use_count; i++)
        if (!use_is_sound(request, &request->uses[i])) return MP_PLAN_MALFORMED;
    return MP_PLAN_OK;
}

typedef struct {
    int64_t begin, end, buffer;
} byte_range;

/* Live ranges are disjoint until the first clash, so only a new one's neighbours matter. */
static bool sweep(const mp_keyed *events, int event_count, const byte_range *ranges,
                  mp_rankset *live, int64_t culprits[2]) {
    for (int e = 0; e < event_count; e++) {
        int rank = events[e].index;
        if (rank < 0) {
            mp_rankset_remove(live, ~rank);
            continue;
        }
        int other = mp_rankset_below(live, rank);
        if (other < 0 || ranges[other].end <= ranges[rank].begin) {
            other = mp_rankset_above(live, rank);
            if (other < 0 || ranges[rank].end <= ranges[other].begin) {
                mp_rankset_add(live, rank);
                continue;
            }
        }
        culprits[0] = mp_min(ranges[rank].buffer, ranges[other].buffer);
        culprits[1] = mp_max(ranges[rank].buffer, ranges[other].buffer);
        return true;
    }
    return false;
}

mp_plan_status mp_find_clash(const mp_plan_request *request, const int64_t *offsets,
                             bool whole_buffers, int64_t culprits[2]) {
    mp_scratch scratch = {0};
    mp_keyed *events;
    byte_range *ranges;
    mp_rankset live;
    MP_TAKE(&scratch, events, 4 * request->use_count);
    MP_TAKE(&scratch, ranges, request->use_count);
    mp_rankset_init(&live, (int)request->use_count, &scratch);
    mp_plan_status status = MP_PLAN_NO_MEMORY;
    if (!scratch.failed) {
        int count = 0;
        for (int i = 0; i < request->use_count; i++) {
            const mp_plan_use *use = &request->uses[i];
            if (offsets[use->buffer] == MP_PLAN_NONE) continue;
            events[count++] =
                (mp_keyed){offsets[use->buffer] + (whole_buffers ? 0 : use->begin), i};
        }
        mp_sort(events, count);
        for (int rank = 0; rank < count; rank++) {
            const mp_plan_use *use = &request->uses[events[rank].index];
            int64_t end = whole_buffers ? request->buffers[use->buffer].size : use->end;
            ranges[rank] = (byte_range){events[rank].key, offsets[use->buffer] + end, use->buffer};
            events[rank] = (mp_keyed){use->upper, ~rank};
            events[count + rank] = (mp_keyed){use->lower, rank};
        }
        mp_sort(events, 2 * count);
        status = sweep(events, 2 * count, ranges, &live, culprits) ? MP_PLAN_CLASH : MP_PLAN_OK;
    }
    mp_scratch_free(&scratch);
    return status;
}

mp_plan_status mp_validate_plan(const mp_plan_request *request, mp_plan_result *result,
                                bool is_blob_plan) {
    if (result->lower_bound > result->proved_bound || result->proved_bound > result->size)
        return MP_PLAN_INVALID;
    for (int64_t i = 0; i < request->buffer_count; i++) {
        const mp_plan_buffer *buffer = &request->buffers[i];
        int64_t offset = result->offsets[i];
        if (offset < 0 || offset > result->size - buffer->size || offset % buffer->alignment ||
            (buffer->offset != MP_PLAN_NONE && buffer->offset != offset) ||
            (is_blob_plan && buffer->size > result->blob_sizes[result->blobs[i]])) {
            result->culprits[0] = i;
            return MP_PLAN_INVALID;
        }
    }
    mp_plan_status status = mp_find_clash(request, result->offsets, is_blob_plan, result->culprits);
    return status == MP_PLAN_CLASH ? MP_PLAN_INVALID : status;
}
