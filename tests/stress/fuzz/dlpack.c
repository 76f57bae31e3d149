/* Hands libFuzzer's inputs to dlpack.py, in an embedded Python. */
#include "fuzz.h"

#include <dlfcn.h>

/* dlpack.py sets the function, and counts here each step that cupool's Python takes. */
void (*fuzz_one_input)(const uint8_t *bytes, size_t count);
__attribute__((section("__libfuzzer_extra_counters"))) uint8_t fuzz_counters[1 << 14];

static void start(void) {
    void (*initialize)(int signal_handlers);
    int (*run)(const char *code);
    const char *path = getenv("CUPOOL_FUZZ_PYTHON");
    void *python = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
    REQUIRE(python);
    *(void **)&initialize = dlsym(python, "Py_InitializeEx");
    *(void **)&run = dlsym(python, "PyRun_SimpleString");
    initialize(0);
    REQUIRE(run("import dlpack") == 0 && fuzz_one_input);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    if (!fuzz_one_input)
        start();
    fuzz_one_input(bytes, count);
    return 0;
}
