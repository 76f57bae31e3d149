# The benchmarks read traces and reach the driver through tests/support, which needs zlib.
if(CMAKE_CROSSCOMPILING OR NOT TARGET support)
  return()
endif()

add_executable(bench bench.c beside_copy.c contenders.c contention.c expandable.c latency.c
               replay.c room.c servers.c transfers.c)
target_link_libraries(bench PRIVATE cupool loads)
set_target_properties(bench PROPERTIES OUTPUT_NAME cupool_bench)

add_subdirectory(scale)
