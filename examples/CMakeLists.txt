add_executable(demo c/demo.c)
target_link_libraries(demo PRIVATE cupool::cupool)
