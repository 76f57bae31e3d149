# What the Linux toolchain files share: glibc 2.28, from the sysroots that ./dev package installs.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu-gcc)
get_filename_component(CMAKE_SYSROOT
  ${CMAKE_CURRENT_LIST_DIR}/../../.tools/sysroot/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu/sysroot ABSOLUTE)

# Debian's compilers would look in their own, newer glibc first.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include OUTPUT_VARIABLE compiler_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_C_FLAGS_INIT "-nostdinc -isystem \"${compiler_headers}\" -isystem =/usr/include")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "\"-B${CMAKE_SYSROOT}/usr/lib64\" -L=/usr/lib64 -L=/lib64")

# The tests run on that glibc too.
set(CMAKE_EXE_LINKER_FLAGS_INIT "${CMAKE_SHARED_LINKER_FLAGS_INIT} -Wl,--disable-new-dtags \
\"-Wl,--dynamic-linker=${CMAKE_SYSROOT}/lib64/ld-2.28.so,-rpath,${CMAKE_SYSROOT}/lib64\"")
