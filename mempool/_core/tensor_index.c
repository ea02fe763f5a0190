/* A trie over the base-64 digits of a size. The pool's own size index rounds sizes into bins;
 * this one is exact, since a tensor's storage is never split. */
#include "tensor_index.h"

#include <stdint.h>
#include <stdlib.h>

enum { DIGIT_BITS = 6, FANOUT = 1 << DIGIT_BITS };

/* Places count from the last digit, at 0, where a child is the newest node of its size. Higher
 * up, a child is a branch. No branch in a trie is empty, and a spare one is all zeros. */
typedef struct mp_idle_branch {
    uint64_t filled; /* a bit for each child that is not NULL */
    void *children[FANOUT];
} branch;

static int first_place(size_t size) {
    return (63 - __builtin_clzll(size | 1)) / DIGIT_BITS;
}

static unsigned digit_at(size_t size, int place) {
    return (size >> place * DIGIT_BITS) % FANOUT;
}

static bool stock_spares(mp_idle_index *index, int count) {
    while (index->spare_count < count) {
        branch *spare = calloc(1, sizeof *spare);
        if (!spare) return false;
        index->spares[index->spare_count++] = spare;
    }
    return true;
}

bool mp_idle_insert(mp_idle_index *index, mp_idle_node *node) {
    int place = first_place(node->size);
    if (!stock_spares(index, place + 1)) return false;
    void **link = &index->roots[place];
    for (; place >= 0; place--) {
        if (!*link) *link = index->spares[--index->spare_count];
        branch *parent = *link;
        parent->filled |= 1ull << digit_at(node->size, place);
        link = &parent->children[digit_at(node->size, place)];
    }
    node->older_twin = *link;
    node->newer_twin = NULL;
    if (node->older_twin) node->older_twin->newer_twin = node;
    *link = node;

    node->older = index->newest;
    node->newer = NULL;
    *(node->older ? &node->older->newer : &index->oldest) = node;
    index->newest = node;
    index->bytes += node->size;
    return true;
}

/* Puts the next twin in the place of the newest node of a size, and prunes what that empties. */
static void replace_newest(mp_idle_index *index, void **link, int place, mp_idle_node *node) {
    branch *parent = *link;
    unsigned digit = digit_at(node->size, place);
    if (place)
        replace_newest(index, &parent->children[digit], place - 1, node);
    else
        parent->children[digit] = node->older_twin;
    if (!parent->children[digit]) parent->filled &= ~(1ull << digit);
    if (parent->filled) return;
    *link = NULL;
    if (index->spare_count < MP_IDLE_DIGITS)
        index->spares[index->spare_count++] = parent;
    else
        free(parent);
}

void mp_idle_remove(mp_idle_index *index, mp_idle_node *node) {
    int place = first_place(node->size);
    if (node->older_twin) node->older_twin->newer_twin = node->newer_twin;
    if (node->newer_twin)
        node->newer_twin->older_twin = node->older_twin;
    else
        replace_newest(index, &index->roots[place], place, node);

    *(node->older ? &node->older->newer : &index->oldest) = node->newer;
    *(node->newer ? &node->newer->older : &index->newest) = node->older;
    index->bytes -= node->size;
}

static mp_idle_node *smallest_from(const branch *parent, int place, size_t size) {
    unsigned wanted = digit_at(size, place);
    /* At most two turns: beneath a greater digit, anything fits. */
    for (uint64_t digits = parent->filled >> wanted << wanted; digits; digits &= digits - 1) {
        unsigned digit = (unsigned)__builtin_ctzll(digits);
        void *found = parent->children[digit];
        if (place) found = smallest_from(found, place - 1, digit == wanted ? size : 0);
        if (found) return found;
    }
    return NULL;
}

mp_idle_node *mp_idle_best_fit(const mp_idle_index *index, size_t size) {
    for (int place = first_place(size); place < MP_IDLE_DIGITS; place++, size = 0) {
        const branch *root = index->roots[place];
        mp_idle_node *found = root ? smallest_from(root, place, size) : NULL;
        if (found) return found;
    }
    return NULL;
}

static void free_branches(branch *parent, int place) {
    for (int digit = 0; parent && place && digit < FANOUT; digit++)
        free_branches(parent->children[digit], place - 1);
    free(parent);
}

void mp_idle_destroy(mp_idle_index *index) {
    for (int place = 0; place < MP_IDLE_DIGITS; place++)
        free_branches(index->roots[place], place);
    while (index->spare_count)
        free(index->spares[--index->spare_count]);
}
