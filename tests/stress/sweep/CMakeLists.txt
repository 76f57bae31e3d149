# The library's own objects are linked in, so that only their allocations pass through host.c.
add_executable(cupool_sweep sweep.c host.c scenarios.c ../../support/sanitizers.c)
target_link_libraries(cupool_sweep PRIVATE cupool_static support)
set_target_properties(cupool_sweep PROPERTIES ENABLE_EXPORTS ON)
foreach(function malloc calloc realloc aligned_alloc posix_memalign mmap pthread_create free)
  target_link_options(cupool_sweep PRIVATE -Wl,--wrap=${function})
endforeach()

# It forks thousands of times, and has no race to find.
if(NOT CUPOOL_SANITIZE MATCHES thread)
  add_run(sweep cupool_sweep)
  # Under a sanitizer it is the longest test, and CTest starts the costliest first.
  set_tests_properties(sweep PROPERTIES COST 100)
endif()
if(CUPOOL_SANITIZE)
  mark_as_repeats(sweep)
else()
  add_run(sweep_direct cupool_sweep CUPOOL_SIM_SEED=2 CUPOOL_DIRECT=1)
  add_run(sweep_cuda_12_0 cupool_sweep CUPOOL_SIM_SEED=3 CUPOOL_SIM_VERSION=12000)
  mark_as_repeats(sweep_direct sweep_cuda_12_0)
endif()
