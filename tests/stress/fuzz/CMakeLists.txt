# Only ./dev fuzz links these, with Clang. Any other build just tells the linter how to read them.
option(CUPOOL_FUZZ "Link the fuzzers" OFF)

foreach(name descriptors replies requests settings dlpack)
  if(CUPOOL_FUZZ)
    add_executable(fuzz_${name} ${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE support)
  add_dependencies(fuzz_${name} cuda_sim)
endforeach()

target_link_libraries(fuzz_descriptors PRIVATE cupool)
# The parsers are not exported.
target_link_libraries(fuzz_replies PRIVATE cupool_objects)
target_link_libraries(fuzz_requests PRIVATE cupool_objects)
target_link_libraries(fuzz_settings PRIVATE cupool_objects)
set_target_properties(fuzz_dlpack PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(fuzz_dlpack cupool_python)
