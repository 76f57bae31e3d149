cmake_minimum_required(VERSION 3.18)

include(cmake/Version.cmake)
project(cupool VERSION ${CUPOOL_VERSION} LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" CUPOOL_IS_TOP_LEVEL)
option(CUPOOL_BUILD_TESTS "Build the tests, the benchmark and the examples" ${CUPOOL_IS_TOP_LEVEL})
option(CUPOOL_WERROR "Treat warnings as errors" OFF)
set(CUPOOL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(CUPOOL_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(cmake/Compiler.cmake)
find_package(Threads REQUIRED)

file(GLOB CUPOOL_SOURCES CONFIGURE_DEPENDS src/*.c)
add_library(cupool SHARED ${CUPOOL_SOURCES})
add_library(cupool::cupool ALIAS cupool)
target_include_directories(cupool PUBLIC include)
target_link_libraries(cupool PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(cupool PRIVATE "CUPOOL_API=__attribute__((visibility(\"default\")))")
set_target_properties(cupool PROPERTIES C_VISIBILITY_PRESET hidden)
# Fork and exit handlers and the driver's callbacks point into the library, so it is never unloaded.
target_link_options(cupool PRIVATE -Wl,-z,nodelete)
cupool_inline_across_files(cupool)

if(CUPOOL_IS_TOP_LEVEL)
  add_subdirectory(bindings/python/native)
endif()

if(CUPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
