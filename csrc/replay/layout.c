#include "replay/layout.h"

#include <stdlib.h>

static int compare_offsets(const void *a, const void *b) {
    size_t left = *(const size_t *)a;
    size_t right = *(const size_t *)b;
    return (left > right) - (left < right);
}

bool mp_layout_init(mp_layout *layout, const mp_range *ranges, size_t count) {
    size_t *cuts = malloc((2 * count + 1) * sizeof *cuts);
    size_t cut_count = 0;
    if (!cuts) return false;
    cuts[cut_count++] = 0;
    for (size_t i = 0; i < count; i++) {
        if (!mp_length(ranges[i])) continue;
        cuts[cut_count++] = ranges[i].start;
        cuts[cut_count++] = ranges[i].end;
    }
    qsort(cuts, cut_count, sizeof *cuts, compare_offsets);
    uint32_t last = 0;
    for (size_t i = 1; i < cut_count; i++)
        if (cuts[i] != cuts[last]) cuts[++last] = cuts[i];
    *layout = (mp_layout){.cuts = cuts,
                          .piece_count = last,
                          .words = calloc(last / 64 + 1, sizeof *layout->words),
                          .ends = calloc(last + 1, sizeof *layout->ends)};
    if (!layout->words || !layout->ends ||
        !mp_table_reserve(&layout->cut_index, sizeof(mp_cut), last + 1)) {
        mp_layout_destroy(layout);
        return false;
    }
    for (uint32_t i = 0; i <= last; i++)
        ((mp_cut *)mp_table_insert(&layout->cut_index, sizeof(mp_cut), cuts[i] + 1))->index = i;
    return true;
}

void mp_layout_destroy(mp_layout *layout) {
    free(layout->cuts);
    mp_table_destroy(&layout->cut_index);
    free(layout->words);
    free(layout->ends);
}

mp_pieces mp_layout_pieces(const mp_layout *layout, mp_range range) {
    if (!mp_length(range)) return (mp_pieces){0, 0};
    return (mp_pieces){mp_layout_cut_at(layout, range.start), mp_layout_cut_at(layout, range.end)};
}
