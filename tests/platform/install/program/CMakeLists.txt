# A user's project, in C++ alone. It takes cupool from the git URL in REPOSITORY, or else an installed one.
cmake_minimum_required(VERSION 3.18)
project(program CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(cupool GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(cupool)
else()
  find_package(cupool 0.1 REQUIRED)
endif()

add_executable(shared program.cpp)
target_link_libraries(shared PRIVATE cupool::cupool)
add_executable(static program.cpp)
target_link_libraries(static PRIVATE cupool::static)
