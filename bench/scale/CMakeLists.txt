# The library's own objects are linked in, so that only their allocations are counted.
add_executable(cupool_scale scale.c meter.c)
target_include_directories(cupool_scale PRIVATE ..)
target_link_libraries(cupool_scale PRIVATE cupool_static support)
foreach(function malloc calloc realloc aligned_alloc free)
  target_link_options(cupool_scale PRIVATE -Wl,--wrap=${function})
endforeach()

if(NOT CUPOOL_SANITIZE)
  add_run(scale cupool_scale)
endif()
