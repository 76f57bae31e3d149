# The allocator for one version of libtorch. ./dev gives it these:
#   VERSION   such as 2.10                LIBTORCH  a prefix with that version's headers and libc10
#   CUDA      a prefix with its headers   CUPOOL    libcupool.so
cmake_minimum_required(VERSION 3.18)
project(cupool_torchsharp C CXX)
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_SKIP_RPATH ON)
set(root ${PROJECT_SOURCE_DIR}/../../../..)
string(REGEX REPLACE "^2\\." "" minor ${VERSION})

# TorchSharp has loaded the real ones by the time that this library is loaded. These empty ones only
# give the linker their names.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
foreach(name LibTorchSharp c10_cuda)
  add_library(${name} SHARED ${PROJECT_BINARY_DIR}/empty.c)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY names)
endforeach()

add_library(allocator SHARED finalized.cpp glue.cpp ${root}/bindings/torch/allocator.cpp ${root}/bindings/torch/streams.c)
set_target_properties(allocator PROPERTIES OUTPUT_NAME cupool_torch-${VERSION} CXX_STANDARD 17
                                           CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# A CPU build of libtorch lacks the one header that CMake writes for a CUDA one.
target_compile_definitions(allocator PRIVATE TORCH_MINOR=${minor} C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
target_compile_options(allocator PRIVATE -O2 -Wall -Wextra -Werror)
target_include_directories(allocator PRIVATE ${root}/include)
target_include_directories(allocator SYSTEM PRIVATE ${LIBTORCH}/include ${CUDA}/include)
target_link_options(allocator PRIVATE -s -Wl,--no-as-needed)
target_link_libraries(allocator PRIVATE LibTorchSharp c10_cuda ${LIBTORCH}/lib/libc10.so ${CUPOOL} ${CMAKE_DL_LIBS})
