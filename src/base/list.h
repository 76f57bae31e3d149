/* Intrusive doubly linked lists. Zero is an empty list. */
#pragma once

#include <stddef.h>

typedef struct Link {
    struct Link *prev, *next;
} Link;

typedef struct List {
    Link *first, *last;
} List;

static inline void *container_at(void *member, size_t offset) {
    return member ? (char *)member - offset : NULL;
}

/* The record that a member is part of, or null for null. */
#define CONTAINER_OF(Type, member, pointer) ((Type *)container_at(pointer, offsetof(Type, member)))

/* These take types whose Link is the member `link`. */
#define LIST_FIRST(Type, list) CONTAINER_OF(Type, link, (list)->first)
#define LIST_LAST(Type, list)  CONTAINER_OF(Type, link, (list)->last)
#define LIST_NEXT(Type, item)  CONTAINER_OF(Type, link, (item)->link.next)

/* The body may remove the item that it is given. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators. */
#define LIST_FOR_EACH(Type, item, list)                                                            \
    for (Type *item = LIST_FIRST(Type, list), *item##_next;                                        \
         item && (item##_next = LIST_NEXT(Type, item), 1); item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_insert(List *list, Link *link, Link *prev, Link *next) {
    *link = (Link){prev, next};
    *(prev ? &prev->next : &list->first) = link;
    *(next ? &next->prev : &list->last) = link;
}

static inline void list_prepend(List *list, Link *link) {
    list_insert(list, link, NULL, list->first);
}

static inline void list_append(List *list, Link *link) {
    list_insert(list, link, list->last, NULL);
}

static inline void list_remove(List *list, Link *link) {
    *(link->prev ? &link->prev->next : &list->first) = link->next;
    *(link->next ? &link->next->prev : &list->last) = link->prev;
}

/* Removes and returns the first item, or null. */
#define LIST_POP(Type, list) CONTAINER_OF(Type, link, list_pop(list))

static inline Link *list_pop(List *list) {
    Link *link = list->first;
    if (link)
        list_remove(list, link);
    return link;
}

static inline void list_move(List *from, List *to, Link *link) {
    list_remove(from, link);
    list_append(to, link);
}
