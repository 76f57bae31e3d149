add_library(late SHARED late.c)
target_link_libraries(late PRIVATE cupool)
add_executable(late_child late_child.c)
target_link_libraries(late_child PRIVATE late)
add_executable(unload_child unload_child.c)

add_criterion_program(test_windows suite.c ../../support/rig.c)
target_link_libraries(test_windows PRIVATE cupool)
add_run(windows test_windows)

add_executable(static_demo ${PROJECT_SOURCE_DIR}/examples/c/demo.c)
target_link_libraries(static_demo PRIVATE cupool::static)
add_run(example_demo_static static_demo)
