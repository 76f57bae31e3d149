cmake_minimum_required(VERSION 3.18)

include(cmake/Version.cmake)
project(cupool VERSION ${CUPOOL_VERSION} LANGUAGES C
        DESCRIPTION "A fast CUDA memory allocator that is safe to release from anywhere")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" CUPOOL_IS_TOP_LEVEL)
option(CUPOOL_BUILD_TESTS "Build the tests, the benchmark and the examples" ${CUPOOL_IS_TOP_LEVEL})
option(CUPOOL_INSTALL "Install the header, the libraries and their package files" ${CUPOOL_IS_TOP_LEVEL})
option(CUPOOL_WERROR "Treat warnings as errors" OFF)
option(CUPOOL_CHECK_LOCKS "Assert which locks are held and that pools are sound, as builds with sanitizers do" OFF)
set(CUPOOL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(CUPOOL_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Libraries.cmake)

if(CUPOOL_INSTALL)
  include(cmake/Install.cmake)
endif()

if(CUPOOL_IS_TOP_LEVEL)
  add_subdirectory(bindings/python/native)
endif()

if(CUPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  if(CUPOOL_SANITIZE)
    # No test runs a benchmark under a sanitizer, so they are built only when asked for.
    add_subdirectory(bench EXCLUDE_FROM_ALL)
  else()
    add_subdirectory(bench)
  endif()
endif()
