/* The idle tensors of one table, by size and by age. A call's cost depends on the digits in a
 * size, not on the number of nodes. Nodes live in their owners. Callers take turns. */
#ifndef MP_TENSOR_INDEX_H
#define MP_TENSOR_INDEX_H

#include <stdbool.h>
#include <stddef.h>

enum { MP_IDLE_DIGITS = 11 }; /* of a 64-bit size, in base 64 */

typedef struct mp_idle_node {
    size_t size; /* `size` and `owner` are the caller's to set */
    void *owner;
    struct mp_idle_node *older, *newer;           /* among all */
    struct mp_idle_node *older_twin, *newer_twin; /* among those of this size */
} mp_idle_node;

/* All zeros is an empty index. */
typedef struct {
    mp_idle_node *oldest, *newest;
    size_t bytes;                /* the sum of the nodes' sizes */
    void *roots[MP_IDLE_DIGITS]; /* a trie for each number of digits */
    struct mp_idle_branch *spares[MP_IDLE_DIGITS];
    int spare_count;
} mp_idle_index;

/* Returns false, having changed nothing, if there is no memory for the index's own records. */
bool mp_idle_insert(mp_idle_index *index, mp_idle_node *node);
void mp_idle_remove(mp_idle_index *index, mp_idle_node *node);
/* The smallest node of `size` or more and, among equals, the newest. NULL if there is none. */
mp_idle_node *mp_idle_best_fit(const mp_idle_index *index, size_t size);
/* Frees the index's own records. It touches no node, as a collection may have freed them. */
void mp_idle_destroy(mp_idle_index *index);

#endif
