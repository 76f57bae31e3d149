/* Succeeds if cupool is still there after it has been unloaded. */
#include <windows.h>

int main(void) {
    HMODULE library = LoadLibraryA("cupool.dll");
    return !library || !FreeLibrary(library) || GetModuleHandleA("cupool.dll") != library;
}
