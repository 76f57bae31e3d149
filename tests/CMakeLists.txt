set(INTERNALS ${PROJECT_SOURCE_DIR}/src)
if(MSVC)
  message(STATUS "cupool: skipping the tests, which need GCC or Clang")
  return()
elseif(WIN32)
  include(platform/windows/Posix.cmake)
  add_library(Threads::Threads INTERFACE IMPORTED)
  target_link_libraries(Threads::Threads INTERFACE pthread)
else()
  find_package(Threads REQUIRED)
endif()

# ---- The simulated driver, which needs only a C compiler ----

file(GLOB SIM_SOURCES CONFIGURE_DEPENDS sim/*.c)
add_library(cuda_sim SHARED ${SIM_SOURCES})
target_include_directories(cuda_sim PRIVATE support ${INTERNALS})
target_link_libraries(cuda_sim PRIVATE Threads::Threads)
target_compile_options(cuda_sim PRIVATE -fno-sanitize=all)
target_link_options(cuda_sim PRIVATE -fno-sanitize=all -Wl,-Bsymbolic)

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(STATUS "cupool: skipping the tests and the benchmark: install zlib1g-dev, libcriterion-dev and libffi-dev")
  return()
endif()

add_library(support STATIC support/native.c support/trace.c)
target_include_directories(support PUBLIC support ${INTERNALS} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(support PUBLIC ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})

# The model's kernels, as a list of bytes. The loads run them too.
set(KERNELS_FOLDER ${CMAKE_CURRENT_BINARY_DIR}/kernels)
file(READ stress/model/kernels.ptx PTX HEX)
string(REGEX REPLACE "(..)" "0x\\1," PTX "${PTX}")
file(GENERATE OUTPUT ${KERNELS_FOLDER}/kernels.inc CONTENT "${PTX} 0\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS stress/model/kernels.ptx)

add_library(loads STATIC support/loads/packing.c support/loads/streams.c support/loads/subject.c support/loads/turns.c)
target_include_directories(loads PRIVATE ${KERNELS_FOLDER})
target_link_libraries(loads PUBLIC support cupool)

# Adds a test with environment settings. CUPOOL_DRIVER is the simulated one unless a setting says otherwise.
function(add_run name program)
  add_test(NAME ${name} COMMAND ${program} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
    "CUPOOL_DRIVER=$<TARGET_FILE:cuda_sim>;CUPOOL_LIBRARY=$<TARGET_FILE:cupool>;${ARGN}")
endfunction()

# Marks runs that repeat another in a further mode or build. ./dev all has them, and CI does not.
function(mark_as_repeats)
  foreach(name ${ARGN})
    if(TEST ${name})
      set_tests_properties(${name} PROPERTIES LABELS repeat)
    endif()
  endforeach()
endfunction()

add_library(runner STATIC support/runner/criterion.c)
target_include_directories(runner PUBLIC support/runner support)

if(CMAKE_CROSSCOMPILING)
  set(CRITERION_LIBRARY runner)
  set(CRITERION_INCLUDE ${CMAKE_CURRENT_SOURCE_DIR}/support/runner)
else()
  find_library(CRITERION_LIBRARY criterion)
  find_path(CRITERION_INCLUDE criterion/criterion.h)
endif()
find_library(FFI_LIBRARY ffi)
find_path(FFI_INCLUDE ffi.h)
if(NOT (CRITERION_LIBRARY AND CRITERION_INCLUDE AND FFI_LIBRARY AND FFI_INCLUDE))
  message(STATUS "cupool: skipping the tests, which need Criterion and libffi: install libcriterion-dev and libffi-dev")
  return()
endif()

# ---- Criterion programs ----

function(add_criterion_program name)
  add_executable(${name} ${ARGN} ${PROJECT_SOURCE_DIR}/tests/support/sanitizers.c)
  target_include_directories(${name} SYSTEM PRIVATE ${CRITERION_INCLUDE} ${FFI_INCLUDE})
  target_link_libraries(${name} PRIVATE support ${CRITERION_LIBRARY})
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON)
endfunction()

# The target on_gpu builds what tests/on_gpu runs. That includes a second build of some Criterion
# programs, on our own runner, which can run many tests in one process.
add_custom_target(on_gpu)
function(add_gpu_program name original)
  if(CMAKE_CROSSCOMPILING OR WIN32 OR CUPOOL_SANITIZE)
    return()
  endif()
  get_target_property(sources ${original} SOURCES)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  list(REMOVE_ITEM libraries ${CRITERION_LIBRARY})
  add_executable(${name} ${sources})
  target_include_directories(${name} SYSTEM PRIVATE ${FFI_INCLUDE})
  target_link_libraries(${name} PRIVATE runner ${libraries})
  # The linter would read each file twice.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(on_gpu ${name})
endfunction()

file(GLOB SUITE_SOURCES CONFIGURE_DEPENDS suites/*.c)
# These files only make calls and check the results, so optimizing them further just slows the build.
set_source_files_properties(${SUITE_SOURCES} PROPERTIES COMPILE_OPTIONS
                            $<$<OR:$<CONFIG:Release>,$<CONFIG:RelWithDebInfo>>:-O1>)
add_criterion_program(suites ${SUITE_SOURCES} support/rig.c support/work.c)
target_link_libraries(suites PRIVATE cupool loads)
set_target_properties(suites PROPERTIES OUTPUT_NAME test_suites)
add_gpu_program(gpu_suites suites)

foreach(child exit_child import_child send_child)
  add_executable(${child} suites/children/${child}.c)
  target_link_libraries(${child} PRIVATE cupool support)
  # The suites start it by name, so that name is a script which starts the emulator.
  if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT WIN32)
    set_target_properties(${child} PROPERTIES SUFFIX .elf)
    configure_file(platform/cross/emulate.in ${child} @ONLY)
  endif()
endforeach()

if(CUPOOL_NVTX_INCLUDE AND NOT WIN32)
  add_library(simulated_sanitizer MODULE support/simulated_sanitizer.c support/native.c)
  target_include_directories(simulated_sanitizer PRIVATE ${INTERNALS})
  target_include_directories(simulated_sanitizer SYSTEM PRIVATE ${CUPOOL_NVTX_INCLUDE})
  target_link_libraries(simulated_sanitizer PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(simulated_sanitizer PROPERTIES C_VISIBILITY_PRESET default)
  target_compile_options(simulated_sanitizer PRIVATE -fno-sanitize=all)
  target_link_options(simulated_sanitizer PRIVATE -fno-sanitize=all -Wl,-Bsymbolic)
  add_dependencies(suites simulated_sanitizer)
endif()

if(CUPOOL_SANITIZE)
  foreach(program exit_child send_child copies)
    target_sources(${program} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/support/sanitizers.c)
    set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
  endforeach()
endif()

# These need the POSIX layer or shared pools.
if(NOT WIN32)
  add_criterion_program(test_unit unit/heap.c unit/locks.c unit/ranges.c unit/slots.c unit/lock_checks.c
                        ${INTERNALS}/base/growth.c ${INTERNALS}/base/heap.c 
                        ${INTERNALS}/base/lock.c ${INTERNALS}/base/ranges.c
                        ${INTERNALS}/os/posix.c ${INTERNALS}/os/posix_memory.c)
  target_compile_definitions(test_unit PRIVATE CUPOOL_CHECK_LOCKS)
  add_criterion_program(test_ffi compat/ffi/harness.c compat/ffi/exports.c)
  target_link_libraries(test_ffi PRIVATE ${FFI_LIBRARY})
  add_dependencies(test_ffi cupool)
  add_gpu_program(gpu_ffi test_ffi)
  add_run(unit test_unit)
  add_run(ffi test_ffi)
  add_run(example_sharing sharing)
endif()

# The copy of 4 GiB, the traces and the loads are long and have one thread, so they are a run of their own.
if(CMAKE_CROSSCOMPILING)
  add_run(suites "suites;-reach_past_4_gib;-traces/;-/loads_" CUPOOL_SIM_SEED=1)
  add_run(suites_long "suites;reach_past_4_gib;traces/;/loads_" CUPOOL_SIM_SEED=1)
else()
  set(long_tests "(*reach_past_4_gib|traces/*|*/loads_*)")
  add_run(suites "suites;--filter;!${long_tests}" CUPOOL_SIM_SEED=1)
  add_run(suites_long "suites;--filter;@${long_tests}" CUPOOL_SIM_SEED=1)
endif()
# Simulating that copy takes as long as all the other tests together, so only that run has it.
set(other_suites "suites;--filter;!(*reach_past_4_gib)")
add_run(suites_direct "${other_suites}" CUPOOL_SIM_SEED=2 CUPOOL_DIRECT=1)
add_run(suites_expandable "${other_suites}" CUPOOL_SIM_SEED=5 CUPOOL_EXPANDABLE=1)
# The long tests and those of room are about how much memory is reserved, which checks change.
add_run(suites_checked "suites;--filter;!(*reach_past_4_gib|traces/*|*/loads_*|room/*)" CUPOOL_SIM_SEED=6 CUPOOL_CHECK=1)
mark_as_repeats(suites_checked)
# An older driver changes which calls are made, and brings no race of its own.
if(NOT CUPOOL_SANITIZE MATCHES thread)
  add_run(suites_cuda_12_0 "${other_suites}" CUPOOL_SIM_SEED=3 CUPOOL_SIM_VERSION=12000)
endif()
if(CUPOOL_SANITIZE)
  mark_as_repeats(suites_direct suites_expandable suites_cuda_12_0)
endif()
# On Windows a long has 32 bits, so the copy of 4 GiB is no repeat there.
if(CUPOOL_SANITIZE OR (CMAKE_CROSSCOMPILING AND NOT WIN32))
  mark_as_repeats(suites_long)
endif()
foreach(example demo copies host_memory leaks pause running_out scope)
  add_run(example_${example} ${example})
  add_run(example_${example}_on_the_host ${example} CUPOOL_SIM_DEVICES=0)
endforeach()

add_subdirectory(stress/model)
if(WIN32)
  add_subdirectory(platform/windows)
elseif(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(compat/abi)
  add_subdirectory(stress/fuzz)
  add_subdirectory(stress/sweep)
endif()

# ---- tests/on_gpu, tried on the simulated driver ----

if(TARGET gpu_suites)
  add_dependencies(on_gpu cuda_sim exit_child import_child send_child cupool_model
                   demo copies host_memory leaks pause running_out scope sharing)
  # These take most of the time in simulation, and the runs above have them.
  set(slow_tests -reach_past_4_gib -a_thread_that_runs_short_too -/room/ -/traces/ -/stealing/ -/staging/)
  add_run(on_gpu "${CMAKE_CURRENT_SOURCE_DIR}/on_gpu;${PROJECT_BINARY_DIR};--simulated;${slow_tests}"
          CUPOOL_SIM_SEED=4)
  mark_as_repeats(on_gpu)
  add_executable(runner_sample support/runner/sample.c)
  target_link_libraries(runner_sample PRIVATE runner)
  add_run(on_gpu_reports "${CMAKE_CURRENT_SOURCE_DIR}/support/runner/check;${PROJECT_BINARY_DIR}")
endif()

# ---- Our declarations against NVIDIA's ----

if(CMAKE_CROSSCOMPILING)
  return()
endif()
find_path(CUDA_INCLUDE cudaTypedefs.h PATHS /usr/local/cuda/include)
if(CUDA_INCLUDE)
  add_criterion_program(test_declarations compat/declarations.c)
  target_include_directories(test_declarations SYSTEM PRIVATE ${CUDA_INCLUDE})
  add_run(declarations test_declarations)
else()
  add_test(NAME declarations COMMAND ${CMAKE_COMMAND} -E echo "skipped: set CUDA_INCLUDE to the folder of cuda.h")
  set_tests_properties(declarations PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()
