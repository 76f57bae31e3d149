#include "feature/format.h"

#include "copy/copy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER_BYTES 48

typedef struct Type {
    uint8_t width;
    bool is_signed;
    uint8_t exponent_bits; /* 0 for an integer */
} Type;

static const Type types[] = {
    [CUPOOL_TYPE_INT8] = {1, true, 0},    [CUPOOL_TYPE_UINT8] = {1, false, 0},
    [CUPOOL_TYPE_INT16] = {2, true, 0},   [CUPOOL_TYPE_UINT16] = {2, false, 0},
    [CUPOOL_TYPE_INT32] = {4, true, 0},   [CUPOOL_TYPE_UINT32] = {4, false, 0},
    [CUPOOL_TYPE_INT64] = {8, true, 0},   [CUPOOL_TYPE_UINT64] = {8, false, 0},
    [CUPOOL_TYPE_FLOAT16] = {2, true, 5}, [CUPOOL_TYPE_BFLOAT16] = {2, true, 8},
    [CUPOOL_TYPE_FLOAT32] = {4, true, 8}, [CUPOOL_TYPE_FLOAT64] = {8, true, 11},
};

uint64_t format_width(uint32_t type) {
    return type < sizeof types / sizeof *types ? types[type].width : 0;
}

static double double_of(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The value of a float whose sign bit is clear. For a type narrower than a double, the bits of
 * infinity give the power of two after the largest finite value, which reads_back needs as that
 * value's neighbour. */
static double magnitude(Type type, uint64_t bits) {
    if (type.width == sizeof(double))
        return double_of(bits);
    unsigned fraction_bits = 8U * type.width - 1 - type.exponent_bits;
    uint64_t bias = (UINT64_C(1) << (type.exponent_bits - 1)) - 1;
    uint64_t exponent = max_u64(bits >> fraction_bits, 1);
    uint64_t significand = bits - ((exponent - 1) << fraction_bits);
    return (double)significand * double_of((1023 + exponent - bias - fraction_bits) << 52);
}

/* Whether parsing the text and rounding it to the type gives the same bits. */
static bool reads_back(const char *number, Type type, uint64_t bits) {
    double read = strtod(number, NULL);
    double value = magnitude(type, bits);
    if (type.width == sizeof(double) || !bits)
        return read == value;
    return read > (magnitude(type, bits - 1) + value) / 2 &&
           read < (magnitude(type, bits + 1) + value) / 2;
}

/* Writes the fewest digits that read back as the same value. An integer below 1e9 is written in
 * full. */
static void write_finite(char *number, Type type, uint64_t bits) {
    double value = magnitude(type, bits);
    if (value < 1e9 && value == (double)(uint32_t)value) {
        (void)snprintf(number, NUMBER_BYTES - 1, "%" PRIu32, (uint32_t)value);
        return;
    }
    int digits = 0;
    do
        (void)snprintf(number, NUMBER_BYTES - 1, "%.*g", ++digits, value);
    while (digits < 17 && !reads_back(number, type, bits));
    /* snprintf writes the locale's decimal point, which may be any string. Replace it with a
     * dot. */
    char *point = number + strspn(number, "0123456789");
    if (*point && *point != 'e') {
        const char *rest = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, rest, strlen(rest) + 1);
    }
}

/* GPUs, and the hosts that they come in, are little-endian. */
static void write_element(char *number, Type type, const char *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, type.width);
    uint64_t sign = UINT64_C(1) << (8 * type.width - 1);
    uint64_t infinity = sign - (sign >> type.exponent_bits);
    bool negative = type.is_signed && (bits & sign);
    if (type.exponent_bits && (bits & ~sign) > infinity) {
        memcpy(number, "nan", sizeof "nan");
        return;
    }
    if (negative)
        *number++ = '-';
    if (!type.exponent_bits)
        (void)snprintf(number, NUMBER_BYTES - 1, "%" PRIu64, negative ? 2 * sign - bits : bits);
    else if ((bits & ~sign) == infinity)
        memcpy(number, "inf", sizeof "inf");
    else
        write_finite(number, type, bits & ~sign);
}

/* Writes as many elements as fit, and returns how many. Only the first `fetched` of count are in
 * `elements`. If any are left out, the text ends with an ellipsis. */
static uint64_t write_list(char *text, uint64_t capacity, Type type, const char *elements,
                           uint64_t fetched, uint64_t count) {
    static const char ellipsis[] = ", ...";
    uint64_t length = 0;
    uint64_t cut_length = 0; /* of the longest text so far that leaves room for the ellipsis */
    uint64_t cut_count = 0;
    for (uint64_t i = 0; i < fetched; i++) {
        char item[2 + NUMBER_BYTES] = ", ";
        write_element(item + (i ? 2 : 0), type, elements + i * type.width);
        size_t bytes = strlen(item);
        if (bytes >= capacity - length)
            break;
        memcpy(text + length, item, bytes + 1);
        length += bytes;
        if (i + 1 == count)
            return count;
        if (sizeof ellipsis <= capacity - length) {
            cut_length = length;
            cut_count = i + 1;
        }
    }
    const char *ending = cut_count ? ellipsis : ellipsis + 2;
    memcpy(text + cut_length, ending, strlen(ending) + 1);
    return cut_count;
}

bool format_range(Call *call, uint64_t src, uint64_t count, uint32_t type, char *text,
                  uint64_t capacity, uint64_t *shown) {
    uint64_t width = types[type].width;
    /* Each element needs at least a digit, a comma and a space, so no more than this can fit. */
    uint64_t fetched = min_u64(count, capacity / 3 + 1);
    PointerInfo pointer;
    if (!pointer_find(call, src, count * width, &pointer))
        return false;
    char *elements = malloc(fetched * width);
    if (!elements)
        return FAIL_NO_RECORD(call);
    bool ok = copy_range(call, (uintptr_t)elements, src, fetched * width, 0);
    if (ok)
        *shown = write_list(text, capacity, types[type], elements, fetched, count);
    free(elements);
    return ok;
}
