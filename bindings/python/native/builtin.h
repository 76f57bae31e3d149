/* Built-in functions: how one is defined, reads its arguments and raises an exception.
 *
 * The package declares each as a Python function with no body, which gives it its parameters, their
 * defaults and its docstring; see _ffi/builtin.py. Everything here needs the GIL. A function that
 * returns null or false has raised an exception, and one that returns an object gives a new
 * reference. */
#ifndef CUPOOL_BUILTIN_H
#define CUPOOL_BUILTIN_H

#include "python.h"

#define MAX_PARAMETERS 8

typedef Object *Entry(Object *self, Object *const *given, ptrdiff_t positional, Object *keywords);

typedef struct Builtin {
    /* PyMethodDef. */
    struct {
        const char *name;
        Entry *entry;
        int flags;
        const char *doc;
    } definition;
    Object *declaration;
    /* How many parameters it has in all, may take by position, and must be given. */
    ptrdiff_t count, positional, required;
    Object *names[MAX_PARAMETERS], *defaults[MAX_PARAMETERS];
} Builtin;

bool match_keywords(const Builtin *builtin, Object *const *given, ptrdiff_t positional,
                    Object *keywords, Object **arguments);

/* Puts a call's arguments in the order of the parameters, with the defaults for those left out. */
static inline bool match_arguments(const Builtin *builtin, Object *const *given,
                                   ptrdiff_t positional, Object *keywords, Object **arguments) {
    for (ptrdiff_t i = 0; i < MAX_PARAMETERS; i++)
        arguments[i] = i < positional ? given[i] : builtin->defaults[i];
    return (!keywords && positional >= builtin->required && positional <= builtin->positional) ||
           match_keywords(builtin, given, positional, keywords, arguments);
}

/* Defines the built-in that the package declares under a name, such as pool_alloc for Pool.alloc.
 * A function of a module is named after that, as blocks_free is. The C function of the same name
 * takes self and the arguments, and comes before this. */
#define BUILTIN(name)                                                                              \
    static Entry name##_entry;                                                                     \
    EXPORT Builtin cupool_python_##name = {.definition.entry = name##_entry};                      \
    static Object *name##_entry(Object *self, Object *const *given, ptrdiff_t positional,          \
                                Object *keywords) {                                                \
        Object *arguments[MAX_PARAMETERS];                                                         \
        return match_arguments(&cupool_python_##name, given, positional, keywords, arguments)      \
                   ? name(self, arguments)                                                         \
                   : NULL;                                                                         \
    }

/* The slow path of read_unsigned: integer in _errors.py converts the value, or raises. */
bool convert_integer(Object *value, const char *name, int bits, uint64_t *out);

/* Reads an unsigned integer of at most that many bits. An error names the parameter. */
static inline bool read_unsigned(Object *value, const char *name, int bits, uint64_t *out) {
    *out = type_of(value) == package.int_type ? python.to_size(value) : SIZE_MAX;
    return (*out != SIZE_MAX && *out <= UINT64_MAX >> (64 - bits)) ||
           convert_integer(value, name, bits, out);
}

static inline bool read_integer(Object *value, const char *name, uint64_t *out) {
    return read_unsigned(value, name, 64, out);
}

/* Raises the exception for the cupool call that has just failed. If one of the objects that it was
 * given is closed, the exception says so. Either may be null. */
void raise_failure(cupool_status status, Object *first, Object *second);

static inline bool check(cupool_status status, Object *first, Object *second) {
    if (status)
        raise_failure(status, first, second);
    return !status;
}

/* Raises ArgumentError, with a format of PyUnicode_FromFormat's. */
bool refuse(const char *format, ...);

/* The result of a built-in that returns nothing. */
static inline Object *none_if(bool succeeded) {
    return succeeded ? hold(package.none) : NULL;
}

#endif
