/* Intrusive doubly linked lists. All zeros is an empty list. */
#ifndef MP_LIST_H
#define MP_LIST_H

#include <stddef.h>

typedef struct mp_link {
    struct mp_link *previous, *next;
} mp_link;

typedef struct {
    mp_link *first, *last;
} mp_list;

static inline void *mp_item_at(const mp_link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* The item whose `member` is `link`, or NULL. */
#define MP_ITEM(link, type, member) ((type *)mp_item_at(link, offsetof(type, member)))

/* The body may remove `item`, and no other. */
#define MP_FOR_EACH(type, item, list, member)                             \
    for (type *item = MP_ITEM((list)->first, type, member), *item##_next; \
         item && (item##_next = MP_ITEM(item->member.next, type, member), 1); item = item##_next)

static inline void mp_list_prepend(mp_list *list, mp_link *link) {
    *link = (mp_link){NULL, list->first};
    *(list->first ? &list->first->previous : &list->last) = link;
    list->first = link;
}

static inline void mp_list_append(mp_list *list, mp_link *link) {
    *link = (mp_link){list->last, NULL};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void mp_list_remove(mp_list *list, mp_link *link) {
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}

#endif
