/* Intrusive doubly linked lists. Zero is an empty list. */
#pragma once

#include <stddef.h>

typedef struct Link {
    struct Link *prev, *next;
} Link;

typedef struct List {
    Link *first, *last;
} List;

static inline void *link_owner(Link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* These take types whose Link is the member `link`. */
#define LIST_FIRST(Type, list) ((Type *)link_owner((list)->first, offsetof(Type, link)))
#define LIST_LAST(Type, list)  ((Type *)link_owner((list)->last, offsetof(Type, link)))
#define LIST_NEXT(Type, item)  ((Type *)link_owner((item)->link.next, offsetof(Type, link)))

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

static inline void list_move(List *from, List *to, Link *link) {
    list_remove(from, link);
    list_append(to, link);
}
