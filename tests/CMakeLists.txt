set(INTERNALS ${PROJECT_SOURCE_DIR}/src)
if(MSVC)
  message(STATUS "cupool: skipping the tests, which need GCC or Clang")
  return()
elseif(WIN32)
  include(windows/Posix.cmake)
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

if(CMAKE_CROSSCOMPILING)
  add_library(criterion STATIC cross/criterion.c)
  set(CRITERION_LIBRARY criterion)
  set(CRITERION_INCLUDE ${CMAKE_CURRENT_SOURCE_DIR}/cross)
else()
  add_executable(bench bench/bench.c bench/contenders.c bench/transfers.c)
  target_link_libraries(bench PRIVATE cupool support)
  set_target_properties(bench PROPERTIES OUTPUT_NAME cupool_bench)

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

file(GLOB SUITE_SOURCES CONFIGURE_DEPENDS suites/*.c)
add_criterion_program(suites ${SUITE_SOURCES} support/rig.c support/work.c)
target_link_libraries(suites PRIVATE cupool)
set_target_properties(suites PROPERTIES OUTPUT_NAME test_suites)

foreach(child exit_child import_child)
  add_executable(${child} ${child}.c)
  target_link_libraries(${child} PRIVATE cupool support)
  # The suites start it by name, so that name is a script which starts the emulator.
  if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT WIN32)
    set_target_properties(${child} PROPERTIES SUFFIX .elf)
    configure_file(cross/emulate.in ${child} @ONLY)
  endif()
endforeach()

if(CUPOOL_SANITIZE)
  foreach(program exit_child copies)
    target_sources(${program} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/support/sanitizers.c)
    set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
  endforeach()
endif()

# Adds a test with environment settings. CUPOOL_DRIVER is the simulated one unless a setting says otherwise.
function(add_run name program)
  add_test(NAME ${name} COMMAND ${program} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
    "CUPOOL_DRIVER=$<TARGET_FILE:cuda_sim>;CUPOOL_LIBRARY=$<TARGET_FILE:cupool>;${ARGN}")
endfunction()

# These need the POSIX layer or shared pools.
if(NOT WIN32)
  add_criterion_program(test_unit unit/heap.c unit/ranges.c unit/slots.c ${INTERNALS}/heap.c
                        ${INTERNALS}/ranges.c ${INTERNALS}/os_posix_memory.c)
  add_criterion_program(test_ffi ffi/harness.c ffi/exports.c)
  target_link_libraries(test_ffi PRIVATE ${FFI_LIBRARY})
  add_dependencies(test_ffi cupool)
  add_run(unit test_unit)
  add_run(ffi test_ffi)
  add_run(example_sharing sharing)
endif()

add_run(suites suites CUPOOL_SIM_SEED=1)
add_run(suites_direct suites CUPOOL_SIM_SEED=2 CUPOOL_DIRECT=1)
add_run(suites_cuda_12_0 suites CUPOOL_SIM_SEED=3 CUPOOL_SIM_VERSION=12000)
foreach(example demo copies host_memory leaks running_out scope)
  add_run(example_${example} ${example})
  add_run(example_${example}_on_the_host ${example} CUPOOL_SIM_DEVICES=0)
endforeach()

# Each of these folders builds and adds its own tests.
file(GLOB PARTS CONFIGURE_DEPENDS */CMakeLists.txt)
if(CMAKE_CROSSCOMPILING)
  list(FILTER PARTS INCLUDE REGEX "/(model|windows)/CMakeLists.txt$")
endif()
foreach(part ${PARTS})
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# ---- Our declarations against NVIDIA's ----

if(CMAKE_CROSSCOMPILING)
  return()
endif()
find_path(CUDA_INCLUDE cudaTypedefs.h PATHS /usr/local/cuda/include)
if(CUDA_INCLUDE)
  add_criterion_program(test_declarations declarations.c)
  target_include_directories(test_declarations SYSTEM PRIVATE ${CUDA_INCLUDE})
  add_run(declarations test_declarations)
else()
  add_test(NAME declarations COMMAND ${CMAKE_COMMAND} -E echo "skipped: set CUDA_INCLUDE to the folder of cuda.h")
  set_tests_properties(declarations PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()
