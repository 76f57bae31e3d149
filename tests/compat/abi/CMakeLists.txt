# What the compiler and the loader can check. ./dev abi compares the lists in frozen/.
add_criterion_program(test_abi pinned.c structs.c ../../support/rig.c)
target_link_libraries(test_abi PRIVATE cupool)
add_gpu_program(gpu_abi test_abi)
add_run(abi test_abi)
