# The model test. It needs only a C compiler and threads.

# The names of the exports come from the header, so that a new one is reported until it is called.
set(HEADER ${PROJECT_SOURCE_DIR}/include/cupool.h)
file(READ ${HEADER} EXPORTS)
string(REGEX MATCHALL "\nCUPOOL_API [^(]*" EXPORTS "${EXPORTS}")
list(TRANSFORM EXPORTS REPLACE ".*[ *\n](cupool_[a-z0-9_]+)$" "X(\\1)")
list(JOIN EXPORTS "\n" EXPORTS)
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/exports.inc CONTENT "${EXPORTS}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${HEADER})

file(GLOB MODEL_SOURCES CONFIGURE_DEPENDS *.c)
add_executable(cupool_model ${MODEL_SOURCES} ../../support/native.c)
target_include_directories(cupool_model PRIVATE ../../support ../../sim ${PROJECT_SOURCE_DIR}/src
                           ${CMAKE_CURRENT_BINARY_DIR} ${KERNELS_FOLDER})
target_link_libraries(cupool_model PRIVATE cupool Threads::Threads ${CMAKE_DL_LIBS})
if(CUPOOL_SANITIZE)
  target_sources(cupool_model PRIVATE ../../support/sanitizers.c)
  set_target_properties(cupool_model PROPERTIES ENABLE_EXPORTS ON)
endif()

add_run(model "cupool_model;--seed;1000;--calls;600000")
add_run(model_direct "cupool_model;--seed;2000;--calls;250000" CUPOOL_DIRECT=1)
add_run(model_checked "cupool_model;--seed;5000;--calls;100000" CUPOOL_CHECK=1)
add_run(model_cuda_12_0 "cupool_model;--seed;3000;--calls;250000" CUPOOL_SIM_VERSION=12000)
# Each call takes many times longer under a sanitizer or an emulator.
if(CUPOOL_SANITIZE OR CMAKE_CROSSCOMPILING)
  add_run(model_brief "cupool_model;--seed;4000;--calls;150000")
  mark_as_repeats(model model_direct model_checked model_cuda_12_0)
endif()
