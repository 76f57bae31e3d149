/* Calls the library as a foreign runtime would: by name, from the generator's description, with
 * nothing linked. */
#ifndef CUPOOL_HARNESS_H
#define CUPOOL_HARNESS_H

#include <stdint.h>

/* Opens the file that CUPOOL_LIBRARY names. */
void harness_open(void);

/* Calls an export with these arguments, and returns its result. */
uint64_t harness_call(const char *name, const uint64_t *arguments, unsigned count);

/* First makes the call with each argument wrong in each way that its role allows, and checks the
 * refusals. Then makes it as given, and checks that it succeeds. */
void harness_exercise(const char *name, const uint64_t *arguments, unsigned count);

/* Checks that every export has succeeded and, if it has a parameter, has had bad input. */
void harness_check_coverage(void);

#define ARGUMENTS(...)                                                                             \
    (const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)
#define CALL(name, ...)     harness_call("cupool_" #name, ARGUMENTS(__VA_ARGS__))
#define CALL0(name)         harness_call("cupool_" #name, NULL, 0)
#define EXERCISE(name, ...) harness_exercise("cupool_" #name, ARGUMENTS(__VA_ARGS__))
#define AT(variable)        ((uint64_t)(uintptr_t) & (variable))
#define TEXT(result)        ((const char *)(uintptr_t)(result))

#endif
