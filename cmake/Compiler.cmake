# The language, warnings and sanitizers for everything in this project.
include(CheckIPOSupported)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
if(CUPOOL_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  add_compile_options(/W3 /utf-8 $<$<C_COMPILER_ID:MSVC>:/experimental:c11atomics>
                      $<$<BOOL:${CUPOOL_WERROR}>:/WX>)
else()
  add_compile_definitions(_DEFAULT_SOURCE)
  add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wformat=2
                      $<$<BOOL:${CUPOOL_WERROR}>:-Werror>)
endif()

if(WIN32 AND CUPOOL_IS_TOP_LEVEL)
  # A program finds the DLLs that lie beside it.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
if(MINGW)
  # Otherwise every binary would need libgcc's DLL beside it.
  add_link_options(-static-libgcc)
endif()

if(CUPOOL_SANITIZE)
  set(CUPOOL_CHECK_LOCKS ON)
  add_compile_options(-fsanitize=${CUPOOL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${CUPOOL_SANITIZE})
endif()

# The fast paths of alloc and free cross several files, and are fast only as one function each.
check_ipo_supported(RESULT CUPOOL_INLINE_ACROSS_FILES LANGUAGES C)
if(CUPOOL_SANITIZE)
  set(CUPOOL_INLINE_ACROSS_FILES OFF)
endif()
