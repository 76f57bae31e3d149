/* Environment settings, and the escaping of users' words, each against a second reading.
 *
 * No path that the fuzzer makes is written to, and the only one that is opened is a driver's,
 * inside an empty folder. */
#include "base/settings.h"

#include "base/text.h"
#include "fuzz.h"

#include <string.h>
#include <unistd.h>

/* Room for the longest input, escaped. */
#define MAX_BYTES 1024
#define ROOMY     (16 * MAX_BYTES)

static bool is_one_line(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7F)
            return false;
    return true;
}

static void check_switch(const char *value) {
    bool on = strcmp(value, "1") == 0;
    bool valid = strlen(value) < 2 && strchr("01", *value);
    bool read = !on;
    Call call;
    call_begin(&call, "a call");
    REQUIRE(setenv("CUPOOL_LEAKS", value, 1) == 0);
    /* An empty value leaves the default. */
    REQUIRE(setting_read_switch(&call, "CUPOOL_LEAKS", &read) == valid && read == (on || !*value));
    REQUIRE(valid || (strstr(call.message, "CUPOOL_LEAKS is") && strstr(call.message, "1 or 0")));
    unsetenv("CUPOOL_LEAKS");

    cupool_device host;
    cupool_pool pool;
    cupool_pool_info info = {.struct_size = sizeof info};
    REQUIRE(cupool_device_open(CUPOOL_HOST, &host) == CUPOOL_OK);
    REQUIRE(setenv("CUPOOL_DIRECT", value, 1) == 0);
    cupool_status status = cupool_pool_create(host, NULL, &pool);
    unsetenv("CUPOOL_DIRECT");
    if (valid)
        REQUIRE(!status && !cupool_pool_get_info(pool, &info) &&
                (info.flags & CUPOOL_POOL_DIRECT) == on);
    else
        REQUIRE(status == CUPOOL_ERROR_INVALID_ARGUMENT && !pool &&
                strstr(cupool_last_error(), "CUPOOL_DIRECT is") &&
                strstr(cupool_last_error(), "or unset it"));
    REQUIRE(!cupool_release(pool) && !cupool_release(host));
}

static char folder[] = "/tmp/cupool-fuzz-XXXXXX";

static void remove_folder(void) {
    rmdir(folder);
}

/* However long or odd the name, the error has its beginning and the whole remedy. */
static void check_driver(const char *name) {
    static bool started;
    char path[sizeof folder + MAX_BYTES + 1];
    REQUIRE(started || (mkdtemp(folder) && atexit(remove_folder) == 0));
    started = true;
    (void)snprintf(path, sizeof path, "%s/_%s", folder, name);
    for (char *at = path + sizeof folder; *at; at++)
        if (*at == '/' || *at == '$')
            *at = '_';
    cupool_device gpu = 1;
    REQUIRE(setenv("CUPOOL_DRIVER", path, 1) == 0);
    REQUIRE(cupool_device_open(0, &gpu) == CUPOOL_ERROR_NO_DRIVER && !gpu);
    path[200] = '\0';
    REQUIRE(strstr(cupool_last_error(), path) && strstr(cupool_last_error(), "open CUPOOL_HOST"));
}

static void check_path(const char *pattern, size_t capacity) {
    char expected[ROOMY];
    char *end = expected;
    bool after_percent = false;
    for (const char *at = pattern; *at; at++) {
        if (after_percent && *at == 'p')
            end += sprintf(end - 1, "%d", getpid()) - 1;
        else if (!after_percent || *at != '%')
            *end++ = *at;
        after_percent = !after_percent && *at == '%';
    }
    *end = '\0';
    char *path = malloc(capacity);
    bool fits = setting_expand_path(pattern, path, capacity);
    REQUIRE(fits == (strlen(expected) < capacity) && strlen(path) < capacity);
    REQUIRE(!fits || strcmp(path, expected) == 0);
    free(path);
}

/* Reads one quoted field as RFC 4180 says, and requires that nothing follows it. */
static void unquote(const char *field, char *out) {
    REQUIRE(*field++ == '"');
    for (; *field != '"' || field[1] == '"'; field += 1 + (*field == '"')) {
        REQUIRE(*field);
        *out++ = *field;
    }
    REQUIRE(!field[1]);
    *out = '\0';
}

/* Every byte of the words is there, as itself or as the number of a control character. */
static void check_spelling(const char *written, const char *words) {
    REQUIRE(is_one_line(written));
    for (; *words; words++) {
        if (is_one_line((char[]){*words, '\0'})) {
            REQUIRE(*written++ == *words);
        } else {
            REQUIRE(strncmp(written, "\\x", 2) == 0 && strlen(written) >= 4);
            REQUIRE(strtol((char[]){written[2], written[3], '\0'}, NULL, 16) == *words);
            written += 4;
        }
    }
    REQUIRE(!*written);
}

static void check_text(const char *words, size_t capacity, bool as_field) {
    void (*add)(Text *, const char *) = as_field ? text_add_field : text_add_words;
    char whole[ROOMY] = "";
    char cell[ROOMY] = "";
    Text roomy = text_begin(whole, sizeof whole);
    add(&roomy, words);
    REQUIRE(!roomy.cut && roomy.length == strlen(whole) &&
            roomy.length <= ESCAPED_BYTES * strlen(words) + 3);
    if (as_field && *words) {
        unquote(whole, cell);
        REQUIRE(cell[0] == '\'');
        check_spelling(cell + 1, words);
    } else {
        check_spelling(whole, words);
    }

    Text tight = text_begin(malloc(capacity), capacity);
    add(&tight, words);
    REQUIRE(tight.cut == (roomy.length >= capacity) && tight.length == strlen(tight.bytes));
    REQUIRE(tight.length == (tight.cut ? capacity - 1 : roomy.length) &&
            memcmp(tight.bytes, whole, tight.length) == 0);
    free(tight.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    Input input = {bytes, count};
    size_t capacity = 1 + take(&input, 1);
    size_t length = input.left < MAX_BYTES ? input.left : MAX_BYTES - 1;
    char *value = calloc(1, length + 1);
    memcpy(value, input.next, length);
    check_switch(value);
    check_driver(value);
    check_path(value, capacity);
    check_text(value, capacity, false);
    check_text(value, capacity, true);
    free(value);
    return 0;
}
