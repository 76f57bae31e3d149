#include "harness.h"

#include "cupool.h"
#include "native.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <ffi.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PARAMETERS 9

typedef enum {
    HANDLE,
    DEVICE,
    POOL,
    STREAM,
    EVENT,
    BUFFER,
    GRAPH_HEAP,
    SCOPE,
    RESULT32,
    RESULT64,
    STRUCT,
    OPTIONS,
    REQUIRED,
    NATIVE,
    ADDRESS,
    FLAGS,
    OWNERSHIP,
    ORDINAL,
    NUMBER
} Role;

typedef struct Export {
    const char *name;
    ffi_type *result;
    struct {
        ffi_type *type;
        Role role;
    } parameters[MAX_PARAMETERS];
    bool called, refused;
} Export;

/* The bindings take their values and layouts from the same reading of the header. */
#define CONSTANT(name, value)      _Static_assert((name) == (value), #name);
#define STRUCT(name, size)         _Static_assert(sizeof(name) == (size), #name);
#define FIELD(name, field, offset) _Static_assert(offsetof(name, field) == (offset), #field);
#define FUNCTION(name, result, parameters)
#include "abi.inc"
#undef CONSTANT
#undef STRUCT
#undef FIELD
#undef FUNCTION

#define CONSTANT(name, value)
#define STRUCT(name, size)
#define FIELD(name, field, offset)
#define PARAMETER(type, role) {&ffi_type_##type, role},
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters are initializers. */
#define FUNCTION(name, result, parameters) {#name, &ffi_type_##result, {parameters{0}}, 0, 0},
static Export exports[] = {
#include "abi.inc"
};

static void *library;
static uint64_t stale[SCOPE + 1], live[SCOPE + 1];

static Export *find(const char *name) {
    for (size_t i = 0; i < sizeof exports / sizeof *exports; i++)
        if (strcmp(exports[i].name, name) == 0)
            return &exports[i];
    cr_assert_fail("%s is not in the description", name);
    abort();
}

static CUcontext current_context(void) {
    CUcontext context = NULL;
    cu.cuCtxGetCurrent(&context);
    return context;
}

static uint64_t invoke(Export *export, const uint64_t *arguments, unsigned count) {
    ffi_type *types[MAX_PARAMETERS];
    void *values[MAX_PARAMETERS];
    union {
        uint32_t narrow;
        uint64_t wide;
    } copies[MAX_PARAMETERS];
    cr_assert(!export->parameters[count].type && (!count || export->parameters[count - 1].type),
              "%s takes another number of arguments", export->name);
    for (unsigned i = 0; i < count; i++) {
        types[i] = export->parameters[i].type;
        values[i] = &copies[i];
        if (types[i]->size == sizeof(uint32_t))
            copies[i].narrow = (uint32_t)arguments[i];
        else
            copies[i].wide = arguments[i];
    }
    void (*function)(void);
    *(void **)&function = dlsym(library, export->name);
    cr_assert_not_null(function, "%s is not exported", export->name);
    ffi_cif cif;
    ffi_arg result = 0;
    cr_assert_eq(ffi_prep_cif(&cif, FFI_DEFAULT_ABI, count, export->result, types), FFI_OK);
    CUcontext before = current_context();
    ffi_call(&cif, function, &result, values);
    cr_expect(current_context() == before, "%s changed the thread's context", export->name);
    return result;
}

uint64_t harness_call(const char *name, const uint64_t *arguments, unsigned count) {
    Export *export = find(name);
    export->called |= export->result != &ffi_type_sint32 || !count;
    export->refused |= export->result == &ffi_type_pointer && count && (int32_t)arguments[0] < 0;
    return invoke(export, arguments, count);
}

static void make_one_of_each(uint64_t *handles) {
    CALL(device_open, (uint64_t)CUPOOL_HOST, AT(handles[DEVICE]));
    CALL(pool_create, handles[DEVICE], 0, AT(handles[POOL]));
    CALL(stream_create, handles[DEVICE], 0, AT(handles[STREAM]));
    CALL(event_create, handles[DEVICE], 0, AT(handles[EVENT]));
    CALL(buffer_alloc, handles[POOL], 1, handles[STREAM], AT(handles[BUFFER]));
    CALL(scope_create, handles[POOL], handles[STREAM], 0, AT(handles[SCOPE]));
    CALL(graph_heap_create, 0, AT(handles[GRAPH_HEAP]));
    handles[HANDLE] = handles[BUFFER];
}

void harness_open(void) {
    const char *path = getenv("CUPOOL_LIBRARY");
    library = dlopen(path ? path : "libcupool.so", RTLD_NOW);
    cr_assert_not_null(library, "%s", dlerror());
    make_one_of_each(stale);
    for (int kind = DEVICE; kind <= SCOPE; kind++)
        cr_assert_eq(CALL(release, stale[kind]), CUPOOL_OK);
    make_one_of_each(live);
}

static void expect_refusal(Export *export, const uint64_t *good, unsigned count, unsigned at,
                           uint64_t bad, cupool_status expected) {
    uint64_t arguments[MAX_PARAMETERS];
    uint64_t results[MAX_PARAMETERS];
    for (unsigned i = 0; i < count; i++) {
        Role role = export->parameters[i].role;
        results[i] = UINT64_MAX;
        arguments[i] = i == at                                ? bad
                       : role == RESULT32 || role == RESULT64 ? AT(results[i])
                                                              : good[i];
    }
    cupool_status status = (cupool_status)invoke(export, arguments, count);
    const char *message = TEXT(CALL0(last_error));
    cr_expect_eq(status, expected, "%s, argument %u: status %d, not %d: %s", export->name, at,
                 status, expected, message);
    size_t length = strlen(export->name);
    cr_expect(strncmp(message, export->name, length) == 0 && message[length] == ':' &&
                  strstr(message, "; "),
              "no name or no remedy in: %s", message);
    for (unsigned i = 0; i < count; i++) {
        Role role = export->parameters[i].role;
        if (i != at && (role == RESULT32 || role == RESULT64))
            cr_expect_eq(role == RESULT32 ? (uint32_t)results[i] : results[i], 0,
                         "%s left result %u set", export->name, i);
    }
    export->refused = true;
}

void harness_exercise(const char *name, const uint64_t *arguments, unsigned count) {
    Export *export = find(name);
    uint32_t unsized[32] = {0};
    uint32_t flagged[32] = {8, 1U << 31};
    uint32_t newer[32] = {sizeof newer, [31] = 1};
#define REFUSED(bad, error) expect_refusal(export, arguments, count, at, bad, CUPOOL_ERROR_##error)
    for (unsigned at = 0; at < count; at++) {
        Role role = export->parameters[at].role;
        if (role <= SCOPE) {
            REFUSED(stale[role], STALE_HANDLE);
            REFUSED(AT(unsized), INVALID_HANDLE);
            REFUSED(live[role] + (UINT64_C(1) << 40), INVALID_HANDLE);
        }
        if (role > HANDLE && role <= SCOPE)
            REFUSED(live[role % SCOPE + 1], WRONG_HANDLE_KIND);
        if (role == RESULT32 || role == RESULT64 || role == STRUCT || role == REQUIRED)
            REFUSED(0, NULL_ARGUMENT);
        if (role == STRUCT || role == OPTIONS)
            REFUSED(AT(unsized), INVALID_ARGUMENT);
        if (role == OPTIONS) {
            REFUSED(AT(flagged), UNKNOWN_FLAG);
            REFUSED(AT(newer), UNKNOWN_FLAG);
        }
        if (role == NATIVE)
            REFUSED(live[STREAM], INVALID_ARGUMENT);
        if (role == ADDRESS)
            REFUSED(live[BUFFER], INVALID_POINTER);
        if (role == FLAGS)
            REFUSED(1U << 31, UNKNOWN_FLAG);
        if (role == OWNERSHIP) {
            REFUSED(0, INVALID_ARGUMENT);
            REFUSED(CUPOOL_OWNED | CUPOOL_BORROWED, INVALID_ARGUMENT);
        }
        if (role == ORDINAL)
            REFUSED(1000, NO_DEVICE);
    }
    uint64_t status = invoke(export, arguments, count);
    cr_assert_eq(status, CUPOOL_OK, "%s", TEXT(CALL0(last_error)));
    export->called = true;
}

void harness_check_coverage(void) {
    for (size_t i = 0; i < sizeof exports / sizeof *exports; i++) {
        cr_expect(exports[i].called, "%s was never called", exports[i].name);
        bool takes_anything =
            !exports[i].parameters[0].type ||
            (exports[i].parameters[0].role == NUMBER && !exports[i].parameters[1].type &&
             exports[i].result != &ffi_type_pointer);
        cr_expect(exports[i].refused || takes_anything, "%s never had bad input", exports[i].name);
    }
}
