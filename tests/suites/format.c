/* Memory as text. */
#include "rig.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static const char *text_of(const Rig *rig, const void *values, uint64_t bytes, uint64_t count,
                           uint32_t type) {
    static char text[512];
    uint64_t shown;
    cupool_ptr ptr = raw_on(rig, rig->a, bytes);
    OK(cupool_copy(ptr, HOST(values), bytes, rig->a, 0));
    OK(cupool_format(ptr, count, type, rig->a, text, 26 * count, &shown));
    EQUAL(shown, count);
    FAILS(cupool_format(ptr, count + 1, type, rig->a, (char[4]){0}, 4, &shown), OUT_OF_BOUNDS,
          "past");
    OK(cupool_free(ptr, 0));
    return text;
}

#define READS(type, c_type, expected, ...)                                                         \
    do {                                                                                           \
        const c_type values[] = {__VA_ARGS__};                                                     \
        const char *found = text_of(rig, values, sizeof values, sizeof values / sizeof *values,    \
                                    CUPOOL_TYPE_##type);                                           \
        cr_assert_str_eq(found, expected);                                                         \
    } while (0)

ANY_TEST(format, each_type_reads_as_its_values) {
    READS(INT8, int8_t, "-128, 0, 127", -128, 0, 127);
    READS(UINT8, uint8_t, "255", 255);
    READS(INT16, int16_t, "-32768, -1", -32768, -1);
    READS(UINT16, uint16_t, "65535, 1", 65535, 1);
    READS(INT32, int32_t, "-2147483648, 7", INT32_MIN, 7);
    READS(UINT32, uint32_t, "4294967295", UINT32_MAX);
    READS(INT64, int64_t, "-9223372036854775808, -2", INT64_MIN, -2);
    READS(UINT64, uint64_t, "18446744073709551615", UINT64_MAX);
    READS(FLOAT16, uint16_t, "1, -2.5, 0.1, 65504, 6e-08, inf, nan, -0", 0x3C00, 0xC100, 0x2E66,
          0x7BFF, 1, 0x7C00, 0xFE00, 0x8000);
    READS(BFLOAT16, uint16_t, "1, 3.14, -inf, 3.39e+38", 0x3F80, 0x4049, 0xFF80, 0x7F7F);
    READS(FLOAT32, float, "0.1, 100, 1e-45, 3.4028235e+38, nan, 1234.5", 0.1F, 100, FLT_TRUE_MIN,
          FLT_MAX, NAN, 1234.5F);
    READS(FLOAT64, double, "0.1, -2.2250738585072014e-308, 1e+20, -inf", 0.1, -DBL_MIN, 1e20,
          -INFINITY);
}

ANY_TEST(format, cuts_between_elements_and_never_overruns) {
    const int32_t values[] = {10, 200, 3, 4};
    static const char *const expected[] = {"...", "10, ...", "10, 200, ...", "10, 200, 3, 4"};
    uint64_t shown;
    for (uint64_t capacity = 4; capacity < 20; capacity++) {
        char *text = malloc(capacity);
        int step = (capacity >= 8) + (capacity >= 13) + (capacity >= 14);
        OK(cupool_format(HOST(values), 4, CUPOOL_TYPE_INT32, rig->a, text, capacity, &shown));
        cr_assert_str_eq(text, expected[step]);
        EQUAL(shown, step == 3 ? 4 : (uint64_t)step);
        free(text);
    }
    char text[] = "left over";
    OK(cupool_format(0, 0, CUPOOL_TYPE_INT8, rig->a, text, sizeof text, &shown));
    CHECK(!*text && !shown);
    FAILS(cupool_format(HOST(values), 1, 0, rig->a, text, 9, &shown), INVALID_ARGUMENT, "TYPE");
    FAILS(cupool_format(HOST(values), 1, 1, rig->a, text, 3, &shown), INVALID_ARGUMENT, "least 4");
    FAILS(
        cupool_format(HOST(values), UINT64_C(1) << 62, CUPOOL_TYPE_INT32, rig->a, text, 9, &shown),
        OVERFLOW, "negative");
}
