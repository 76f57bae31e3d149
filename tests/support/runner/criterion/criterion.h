/* The little of Criterion that the suites use, for the machines that lack it, and for running many
 * tests in one process. A failed expectation ends its test, as an assertion does. */
#ifndef CUPOOL_CRITERION_H
#define CUPOOL_CRITERION_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* The exit code of a test that was skipped. */
#define CRITERION_SKIPPED 77

typedef struct CriterionSuite {
    const char *name;
    void (*init)(void), (*fini)(void);
    struct CriterionSuite *next;
} CriterionSuite;

typedef struct CriterionTestData {
    bool defined; /* keeps the initializer from being empty */
    const char *description;
} CriterionTestData;

typedef struct CriterionTest {
    const char *suite, *name;
    void (*body)(void);
    const CriterionTestData *data;
    struct CriterionTest *next;
} CriterionTest;

extern CriterionSuite *criterion_suites, *criterion_current_suite;
extern CriterionTest *criterion_tests, *criterion_current_test;

_Noreturn void criterion_fail(void);
_Noreturn void criterion_skip(const char *why);

#define CRITERION_LIST(list, record)                                                               \
    __attribute__((constructor)) static void list_##record(void) {                                 \
        (record).next = list;                                                                      \
        (list) = &(record);                                                                        \
    }

#define TestSuite(suite, ...)                                                                      \
    static CriterionSuite suite_##suite;                                                           \
    CRITERION_LIST(criterion_suites, suite_##suite)                                                \
    static CriterionSuite suite_##suite = {.name = #suite, __VA_ARGS__}

#define Test(suite, name, ...)                                                                     \
    static void body_##suite##_##name(void);                                                       \
    static const CriterionTestData data_##suite##_##name = {.defined = true, __VA_ARGS__};         \
    static CriterionTest test_##suite##_##name = {#suite, #name, body_##suite##_##name,            \
                                                  &data_##suite##_##name, NULL};                   \
    CRITERION_LIST(criterion_tests, test_##suite##_##name)                                         \
    static void body_##suite##_##name(void)

#define cr_assert(condition, ...)                                                                  \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)fprintf(stderr, "%s:%d: not %s", __FILE__, __LINE__, #condition);                \
            (void)fprintf(stderr, "\n    " __VA_ARGS__);                                           \
            criterion_fail();                                                                      \
        }                                                                                          \
    } while (0)

#define cr_skip_test(format, why)      criterion_skip(why)
#define cr_assert_fail(...)            cr_assert(false, __VA_ARGS__)
#define cr_assert_not(a, ...)          cr_assert(!(a), __VA_ARGS__)
#define cr_assert_null(a, ...)         cr_assert((a) == NULL, __VA_ARGS__)
#define cr_assert_not_null(a, ...)     cr_assert((a) != NULL, __VA_ARGS__)
#define cr_assert_eq(a, b, ...)        cr_assert((a) == (b), __VA_ARGS__)
#define cr_assert_neq(a, b, ...)       cr_assert((a) != (b), __VA_ARGS__)
#define cr_assert_geq(a, b, ...)       cr_assert((a) >= (b), __VA_ARGS__)
#define cr_assert_str_eq(a, b, ...)    cr_assert(strcmp(a, b) == 0, __VA_ARGS__)
#define cr_assert_str_empty(text, ...) cr_assert(!*(text), __VA_ARGS__)
#define cr_expect                      cr_assert
#define cr_expect_eq                   cr_assert_eq
#define cr_expect_neq                  cr_assert_neq
#define cr_expect_geq                  cr_assert_geq
#define cr_expect_str_eq               cr_assert_str_eq

#endif
