#include "builtin.h"

/* METH_FASTCALL and METH_KEYWORDS. */
#define FAST_CALL 0x82

/* Fills in a built-in from its declaration, and returns it as a method or a function. home is the
 * method's class, or the name of the function's module. defaults has an item for each parameter
 * that is not required. The references that this takes are never dropped. */
EXPORT Object *cupool_python_define(Builtin *builtin, Object *declaration, Object *name,
                                    Object *doc, Object *names, ptrdiff_t positional,
                                    Object *defaults, Object *home, int is_method) {
    builtin->definition.name = python.bytes_of(hold(name));
    builtin->definition.doc = python.bytes_of(hold(doc));
    builtin->definition.flags = FAST_CALL;
    builtin->declaration = hold(declaration);
    builtin->count = python.tuple_size(hold(names));
    builtin->positional = positional;
    builtin->required = builtin->count - python.tuple_size(hold(defaults));
    for (ptrdiff_t i = 0; i < builtin->count; i++) {
        builtin->names[i] = python.tuple_item(names, i);
        if (i >= builtin->required)
            builtin->defaults[i] = python.tuple_item(defaults, i - builtin->required);
    }
    return is_method ? python.new_method(home, &builtin->definition)
                     : python.new_function(&builtin->definition, NULL, home);
}

/* Returns the place of the parameter with a name, or -1. Names are usually interned. */
static ptrdiff_t place_of(const Builtin *builtin, Object *name) {
    for (ptrdiff_t i = 0; i < builtin->count; i++)
        if (builtin->names[i] == name)
            return i;
    for (ptrdiff_t i = 0; i < builtin->count; i++)
        if (python.compare(builtin->names[i], name) == 0)
            return i;
    return -1;
}

bool match_keywords(const Builtin *builtin, Object *const *given, ptrdiff_t positional,
                    Object *keywords, Object **arguments) {
    bool fits = positional <= builtin->positional;
    ptrdiff_t count = keywords ? python.tuple_size(keywords) : 0;
    for (ptrdiff_t i = 0; i < count && fits; i++) {
        ptrdiff_t place = place_of(builtin, python.tuple_item(keywords, i));
        fits = place >= positional;
        if (fits)
            arguments[place] = given[positional + i];
    }
    for (ptrdiff_t i = 0; i < builtin->required; i++)
        fits = fits && arguments[i];
    /* The declaration raises the TypeError that Python has for such a call. */
    if (!fits)
        python.drop_reference(python.call_method(builtin->declaration, "reject", "nO", positional,
                                                 keywords ? keywords : package.none));
    return fits;
}

bool convert_integer(Object *value, const char *name, int bits, uint64_t *out) {
    python.clear_error();
    Object *number = python.call_with(package.integer, "Osii", value, name, 0, bits);
    *out = number ? python.to_integer(number) : 0;
    python.drop_reference(number);
    return number != NULL;
}

static void raise_and_drop(Object *error) {
    if (error)
        python.set_error(type_of(error), error);
    python.drop_reference(error);
}

void raise_failure(cupool_status status, Object *first, Object *second) {
    raise_and_drop(python.call_with(package.failure, "iOO", status, first ? first : package.none,
                                    second ? second : package.none));
}

bool refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Object *message = python.format_list(format, arguments);
    va_end(arguments);
    raise_and_drop(message ? python.call(package.refusal, message, NULL) : NULL);
    python.drop_reference(message);
    return false;
}
