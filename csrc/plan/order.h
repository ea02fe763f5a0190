/* Orders a graph's nodes for the lowest peak of live bytes. */
#ifndef MP_PLAN_ORDER_H
#define MP_PLAN_ORDER_H

#include "plan/plan.h"

typedef enum {
    MP_ORDER_FOLLOWS,    /* the target is a node with a lower number */
    MP_ORDER_READS,      /* the others' targets are buffers */
    MP_ORDER_WRITES,     /* at most one node does; a buffer that none writes is an input */
    MP_ORDER_OVERWRITES, /* if the node is its last reader, a result as large takes its place */
    MP_ORDER_RELATIONS,
} mp_order_relation;

/* No edge is repeated, and a reader follows the writer, if only through other nodes. A buffer
 * that must outlast the graph is read by the node numbered `node_count`, which never runs. */
typedef struct {
    int64_t node, relation, target;
} mp_order_edge;

typedef struct {
    int node_count, buffer_count, edge_count;
    const int64_t *sizes; /* their sum fits in 63 bits */
    const mp_order_edge *edges;
} mp_order_request;

/* Fills `order` with one that is no worse than 0, 1, 2..., and sets `proved` if none is better.
 * Of `limits`, only the time limit, the seed and the poll are used. */
mp_plan_status mp_plan_order(const mp_order_request *request, const mp_plan_request *limits,
                             int *order, bool *proved);

#endif
