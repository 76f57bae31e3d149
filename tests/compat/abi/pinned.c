/* The compiler checks the header against every declaration that has been frozen. */
#include "cupool.h"

#include <stddef.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define SAME(one, other) __builtin_types_compatible_p(__typeof__(one) *, __typeof__(other) *)

#define TYPE(name, base) _Static_assert(SAME(name, base), #name " has changed");
#define CONSTANT(name, value)                                                                      \
    _Static_assert((name) == (value) && SAME(name, value), #name " has changed");
#define STRUCT(name, size)                                                                         \
    _Static_assert(sizeof(name) >= (size) && _Alignof(name) == 8, #name " has shrunk");
#define FIELD(name, field, offset, type)                                                           \
    _Static_assert(offsetof(name, field) == (offset) && SAME(((name *)NULL)->field, type),         \
                   #name "." #field " has changed");
#define CALLBACK(name, result, parameters)                                                         \
    _Static_assert(SAME(name, result(*) parameters), #name " has changed");
#define FUNCTION(name, result, parameters)                                                         \
    _Static_assert(SAME(name, result parameters), #name " has changed");
/* NOLINTEND(bugprone-macro-parentheses) */

#include "frozen/c.inc"
