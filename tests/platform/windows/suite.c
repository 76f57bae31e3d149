/* What is different on Windows. */
#include "rig.h"

#include <stdatomic.h>
#include <windows.h>

#include <tlhelp32.h>

/* What the last program wrote to its standard error. */
static char complaints[4096];

/* The exit code of a program that was built beside this one, or STILL_ACTIVE if it hangs. */
static DWORD run(const char *command) {
    char line[MAX_PATH];
    HANDLE reading;
    STARTUPINFOA startup = {.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES};
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    PROCESS_INFORMATION child;
    DWORD code;
    (void)snprintf(line, sizeof line, "%s", command);
    CHECK(CreatePipe(&reading, &startup.hStdError, &inherited, sizeof complaints));
    CHECK(CreateProcessA(NULL, line, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child));
    WaitForSingleObject(child.hProcess, 30000);
    CHECK(GetExitCodeProcess(child.hProcess, &code));
    TerminateProcess(child.hProcess, 1);
    DWORD bytes = 0;
    CloseHandle(startup.hStdError);
    memset(complaints, 0, sizeof complaints);
    for (char *at = complaints;
         ReadFile(reading, at, (DWORD)(complaints + sizeof complaints - 1 - at), &bytes, NULL) &&
         bytes;)
        at += bytes;
    return code;
}

Test(windows, a_dll_may_release_after_the_driver_and_the_other_threads_have_gone) {
    for (int i = 0; i < 20; i++)
        EQUAL(run(i % 2 ? "late_child gpu" : "late_child host"), 0);
}

Test(windows, leaks_are_listed_though_a_killed_thread_held_a_lock) {
    setenv("CUPOOL_LEAKS", "1", 1);
    for (int i = 0; i < 10; i++) {
        EQUAL(run(i % 2 ? "late_child gpu" : "late_child host"), 0);
        CHECK(strstr(complaints, "live at exit"));
    }
}

Test(windows, exit_with_live_objects_and_idle_workers_is_silent) {
    CHECK(run("exit_child") == 0 && !*complaints);
}

Test(windows, the_library_is_never_unloaded) {
    EQUAL(run("unload_child"), 0);
}

/* ---- Text ---- */

static const wchar_t *temporary(const wchar_t *name) {
    static wchar_t path[2 * MAX_PATH];
    DWORD length = GetTempPathW(MAX_PATH, path);
    CHECK(length);
    lstrcpynW(path + length, name, MAX_PATH);
    return path;
}

Test(windows, the_driver_may_have_any_name_and_errors_give_it_in_utf8) {
    wchar_t original[MAX_PATH];
    int32_t count;
    const wchar_t *path = temporary(L"ドライバ é.dll");
    DeleteFileW(path);
    CHECK(GetEnvironmentVariableW(L"CUPOOL_DRIVER", original, MAX_PATH));
    CHECK(SetEnvironmentVariableW(L"CUPOOL_DRIVER", path));
    FAILS(cupool_device_count(&count), NO_DRIVER, "ドライバ é.dll (");
    CHECK(CopyFileW(original, path, FALSE));
    OK(cupool_device_count(&count));
    CHECK(count == 2);
}

Test(windows, the_default_driver_is_nvidias) {
    int32_t count;
    unsetenv("CUPOOL_DRIVER");
    if (cupool_device_count(&count) == CUPOOL_OK)
        rig_skip("it needs a machine with no driver");
    FAILS(cupool_device_count(&count), NO_DRIVER, "nvcuda.dll");
}

Test(windows, a_trace_may_have_any_name_and_is_not_emptied_by_a_second_process) {
    const wchar_t *path = temporary(L"трасса.csv");
    FILE *file = _wfopen(path, L"w");
    CHECK(file && fputs("older\n", file) >= 0 && fclose(file) == 0);
    CHECK(SetEnvironmentVariableW(L"CUPOOL_TRACE", path));
    Rig rig = {0};
    OK(cupool_device_open(CUPOOL_HOST, &rig.device));
    OK(cupool_device_default_pool(rig.device, &rig.pool));
    OK(cupool_device_default_stream(rig.device, &rig.a));
    raw_on(&rig, rig.a, 123456);
    CHECK(run("exit_child") == 0 && strstr(complaints, "трасса.csv (another process is writing"));

    char text[1024] = "";
    file = _wfopen(path, L"rb");
    CHECK(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0);
    CHECK(strncmp(text, "action,", 7) == 0 && strstr(text, ",123456,") && !strstr(text, ",1000,"));
    CHECK(DeleteFileW(path));
}

/* ---- Threads ---- */

static atomic_bool watching, remembered;

/* A program's thread-local destructors run from here, after every DLL has seen the thread end. */
static void NTAPI as_a_thread_ends(void *program, DWORD reason, void *reserved) {
    (void)program;
    (void)reserved;
    if (reason == DLL_THREAD_DETACH && watching) {
        /* These would take the place of a last error that had been freed. */
        for (size_t bytes = 16; bytes < 4 * KIB; bytes += 16)
            memset(HeapAlloc(GetProcessHeap(), 0, bytes), 0, bytes);
        remembered = strstr(cupool_last_error(), "0x1234") != NULL;
    }
}

__attribute__((section(".CRT$XLF"), used)) static const PIMAGE_TLS_CALLBACK hook = as_a_thread_ends;

static void fail_once(void *argument, int index) {
    (void)argument;
    (void)index;
    CHECK(!*cupool_last_error());
    FAILS(cupool_release(0x1234), INVALID_HANDLE, "0x1234");
    watching = true;
}

Test(windows, each_thread_has_its_own_last_error_to_its_very_end) {
    FAILS(cupool_release(0x5678), INVALID_HANDLE, "0x5678");
    on_threads(1, fail_once, NULL);
    CHECK(remembered && strstr(cupool_last_error(), "0x5678"));
}

static uint64_t threads(void) {
    uint64_t count = 0;
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    for (BOOL found = Thread32First(all, &entry); found; found = Thread32Next(all, &entry))
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(all);
    return count;
}

GPU_TEST(windows, workers_start_on_need_end_when_idle_and_follow_the_affinity) {
    static uint8_t bytes[8 * MIB];
    uint32_t workers;
    OK(cupool_workers_set_limit(1));
    OK(cupool_workers_get_limit(&workers));
    if (!workers)
        rig_skip("it needs a second core");
    cupool_ptr ptr = raw_on(rig, rig->a, sizeof bytes);
    uint64_t alone = threads();
    OK(cupool_copy(ptr, HOST(bytes), sizeof bytes, rig->a, 0));
    EQUAL(threads(), alone + 1);
    while (threads() > alone)
        Sleep(100);
    CHECK(SetProcessAffinityMask(GetCurrentProcess(), (DWORD_PTR)1 << GetCurrentProcessorNumber()));
    OK(cupool_workers_get_limit(&workers));
    EQUAL(workers, 0);
    OK(cupool_free(ptr, 0));
}

/* ---- Memory ---- */

static void map_and_trim(Rig *rig) {
    MEMORY_BASIC_INFORMATION region;
    cupool_ptr ptr = raw_on(rig, rig->a, 100 * MIB);
    CHECK(VirtualQuery(ON_CPU(ptr), &region, sizeof region) && region.State == MEM_COMMIT);
    OK(cupool_free(ptr, 0));
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(VirtualQuery(ON_CPU(ptr), &region, sizeof region) && region.State == MEM_FREE);
}

RIG_TEST(windows, trim_gives_host_memory_and_its_addresses_back, CUPOOL_HOST, map_and_trim)

GPU_TEST(windows, a_shareable_pool_is_refused) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_SHAREABLE};
    cupool_pool pool;
    FAILS((cupool_pool_create)(rig->device, &options, &pool), NOT_SUPPORTED, "only on Linux");
}

/* Every other test's check for leaks rests on this. */
GPU_TEST(windows, the_simulated_driver_lists_what_is_alive) {
    need_simulator();
    CHECK(rig->a && strstr(cu.sim->leaks(), "stream"));
}
