#include "base/ranges.h"
#include "random.h"

#include <criterion/criterion.h>

#define COUNT 200

Test(ranges, a_search_finds_exactly_the_overlapping_ranges) {
    static Range ranges[COUNT];
    bool present[COUNT] = {0};
    Range *root = NULL;
    uint64_t random = 1;
    for (int step = 0; step < 3000; step++) {
        uint32_t i = random_below(&random, COUNT);
        if (present[i]) {
            root = ranges_remove(root, &ranges[i]);
        } else {
            ranges[i].start = 1 + random_below(&random, 500);
            ranges[i].end = ranges[i].start + random_size(&random, 7);
            root = ranges_insert(root, &ranges[i]);
        }
        present[i] = !present[i];

        uint64_t start = random_below(&random, 600);
        uint64_t end = start + random_size(&random, 5);
        int found[COUNT] = {0};
        for (Range *range = ranges_find(root, start, end, (RangeKey){0}); range;
             range = ranges_find(root, start, end, range_key(range)))
            found[range - ranges]++;
        int wrong = 0;
        for (int k = 0; k < COUNT; k++)
            wrong += found[k] != (present[k] && ranges[k].start < end && start < ranges[k].end);
        cr_assert_eq(wrong, 0, "step %d", step);
    }
}
