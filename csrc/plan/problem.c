#include "plan/problem.h"

/* Fills in the pieces, with sections counted from the start of time. Returns their number. */
static int cut_sections(const mp_plan_request *request, mp_piece *pieces, mp_keyed *events) {
    int count = (int)request->use_count;
    /* Ends come first, so that the stable sort closes lifetimes before it opens others. */
    for (int i = 0; i < count; i++) {
        const mp_plan_use *use = &request->uses[i];
        events[i] = (mp_keyed){use->upper, ~i};
        events[count + i] = (mp_keyed){use->lower, i};
        pieces[i] = (mp_piece){.begin = use->begin, .end = use->end};
    }
    mp_sort(events, 2 * count);
    int section = 0;
    for (int e = 0; e < 2 * count; e++) {
        int index = events[e].index;
        if (index >= 0) {
            pieces[index].lo = section;
        } else {
            section += events[e - 1].index >= 0;
            pieces[~index].hi = section;
        }
    }
    return section;
}

static void gather_items(mp_problem *problem, const mp_plan_request *request,
                         const mp_piece *pieces, mp_keyed *firsts) {
    const mp_plan_use *uses = request->uses;
    int count = 0;
    for (int i = 0; i < request->use_count; i++)
        if (i == 0 || uses[i].buffer != uses[i - 1].buffer)
            firsts[count++] = (mp_keyed){pieces[i].lo, i};
    mp_sort(firsts, count);
    for (int i = 0; i < count; i++) {
        int first = firsts[i].index;
        int end = first + 1;
        int index = (int)uses[first].buffer;
        while (end < request->use_count && uses[end].buffer == index)
            end++;
        const mp_plan_buffer *buffer = &request->buffers[index];
        problem->items[i] = (mp_item){
            .lo = pieces[first].lo,
            .hi = pieces[end - 1].hi,
            .size = buffer->size,
            .alignment = buffer->alignment,
            .fixed = buffer->offset,
            .pieces = pieces + first,
            .piece_count = end - first,
            .buffer = index,
        };
    }
    problem->item_count = count;
}

/* Describes the part, and renumbers its sections from zero. */
static mp_part make_part(mp_item *items, int count, int end, mp_piece *pieces,
                         const int64_t *load) {
    int start = items[0].lo;
    mp_part part = {
        .items = items, .item_count = count, .load = load + start, .section_count = end - start};
    for (int s = start; s < end; s++)
        part.peak = mp_max(part.peak, load[s]);
    for (mp_item *item = items; item < items + count; item++) {
        item->lo -= start;
        item->hi -= start;
        part.has_fixed |= item->fixed != MP_PLAN_NONE;
        part.common_alignment = mp_gcd(item->alignment, part.common_alignment);
        part.has_gaps |= item->piece_count > 1;
        part.grain = mp_gcd(mp_gcd(item->size, part.grain), mp_max(item->fixed, 0));
        mp_piece *own = pieces + (item->pieces - pieces);
        for (mp_piece *piece = own; piece < own + item->piece_count; piece++) {
            piece->lo -= start;
            piece->hi -= start;
            if (piece->end - piece->begin == item->size) continue;
            part.has_gaps = true;
            part.grain = mp_gcd(mp_gcd(piece->begin, part.grain), piece->end);
        }
    }
    int64_t stacking_grain = part.grain;
    for (int i = 0; i < count; i++) {
        if (stacking_grain % items[i].alignment) part.has_alignment = true;
    }
    for (int i = 0; i < count && part.has_alignment; i++) {
        if (items[i].alignment > 1) part.grain = mp_gcd(items[i].alignment, part.grain);
    }
    return part;
}

/* Returns the index after the part that starts at item `first`, and its last section. */
static int end_of_part(const mp_problem *problem, int first, bool split, int *end_section) {
    int next = first + 1;
    *end_section = problem->items[first].hi;
    for (; next < problem->item_count; next++) {
        if (split && problem->items[next].lo >= *end_section) break;
        *end_section = (int)mp_max(*end_section, problem->items[next].hi);
    }
    return next;
}

bool mp_problem_build(mp_problem *problem, const mp_plan_request *request, bool split,
                      mp_scratch *scratch) {
    *problem = (mp_problem){0};
    mp_scratch temporary = {0};
    mp_keyed *events;
    mp_piece *pieces;
    int64_t *load;
    MP_TAKE(scratch, pieces, request->use_count);
    MP_TAKE(scratch, load, request->use_count + 1);
    MP_TAKE(scratch, problem->items, request->buffer_count);
    if (scratch->failed || !MP_TAKE(&temporary, events, 4 * request->use_count)) return false;
    int section_count = cut_sections(request, pieces, events);
    gather_items(problem, request, pieces, events);
    mp_scratch_free(&temporary);

    for (const mp_piece *piece = pieces; piece < pieces + request->use_count; piece++) {
        load[piece->lo] += piece->end - piece->begin;
        load[piece->hi] -= piece->end - piece->begin;
    }
    for (int s = 0; s < section_count; s++) {
        problem->peak = mp_max(problem->peak, load[s]);
        load[s + 1] += load[s];
    }

    int end;
    for (int i = 0; i < problem->item_count; i = end_of_part(problem, i, split, &end))
        problem->part_count++;
    if (!MP_TAKE(scratch, problem->parts, problem->part_count)) return false;
    for (int p = 0, first = 0; p < problem->part_count; p++) {
        int next = end_of_part(problem, first, split, &end);
        problem->parts[p] = make_part(problem->items + first, next - first, end, pieces, load);
        first = next;
    }
    return true;
}

static int64_t padding_of(const mp_part *part, const mp_item *item) {
    return mp_round_up(item->size, part->common_alignment) - item->size;
}

int64_t mp_padded_peak(const mp_part *part) {
    mp_scratch scratch = {0};
    int64_t *load;
    if (part->common_alignment == 1 || part->has_gaps ||
        !MP_TAKE(&scratch, load, part->section_count + 1))
        return part->peak;
    const mp_item *items = part->items;
    const mp_item *end = items + part->item_count;
    for (const mp_item *item = items; item < end; item++) {
        load[item->lo] += item->size + padding_of(part, item);
        load[item->hi] -= item->size + padding_of(part, item);
    }
    int busiest = 0;
    for (int s = 1; s < part->section_count; s++)
        if ((load[s] += load[s - 1]) > load[busiest]) busiest = s;
    /* Only the topmost item can do without its padding. */
    int64_t spared = 0;
    int64_t padded = load[busiest];
    for (const mp_item *item = items; item < end && item->lo <= busiest; item++)
        if (item->hi > busiest) spared = mp_max(spared, padding_of(part, item));
    mp_scratch_free(&scratch);
    return mp_max(part->peak, padded - spared);
}

int64_t mp_part_height(const mp_part *part, const int64_t *offsets) {
    int64_t height = 0;
    for (int i = 0; i < part->item_count; i++)
        height = mp_max(height, offsets[i] + part->items[i].size);
    return height;
}
