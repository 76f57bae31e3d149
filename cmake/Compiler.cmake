# The language, warnings and sanitizers for everything in this project.
include(CheckIPOSupported)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_DEFAULT_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wformat=2)
if(CUPOOL_WERROR)
  add_compile_options(-Werror)
endif()
if(CUPOOL_SANITIZE)
  add_compile_options(-fsanitize=${CUPOOL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${CUPOOL_SANITIZE})
endif()

# The short paths of alloc and free cross several files, and are fast only as one function each.
function(cupool_inline_across_files target)
  check_ipo_supported(RESULT supported)
  if(supported AND NOT CUPOOL_SANITIZE)
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  endif()
endfunction()
