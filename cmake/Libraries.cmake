# cupool::cupool, which is shared, and cupool::static, from one set of objects.

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/os/posix[^/]*$")
  set(system_libraries ntdll synchronization)
else()
  list(FILTER sources EXCLUDE REGEX "/os/windows[^/]*$")
  # Fork and exit handlers and the driver's callbacks point into the library, so it is never unloaded.
  set(system_libraries pthread dl -Wl,-z,nodelete)
endif()

add_library(cupool_objects OBJECT ${sources})
target_include_directories(cupool_objects PRIVATE include src)
set_target_properties(cupool_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
# With NVTX's headers, a checked pool shows its blocks to compute-sanitizer. They need no library.
find_path(CUPOOL_NVTX_INCLUDE nvtx3/nvToolsExtMem.h
          PATHS $ENV{CUPOOL_NVTX_INCLUDE} $ENV{CUDA_HOME}/include /usr/local/cuda/include
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
if(CUPOOL_NVTX_INCLUDE AND NOT WIN32)
  target_include_directories(cupool_objects SYSTEM PRIVATE ${CUPOOL_NVTX_INCLUDE})
  target_compile_definitions(cupool_objects PRIVATE CUPOOL_HAS_NVTX)
endif()
if(CUPOOL_CHECK_LOCKS)
  target_sources(cupool_objects PRIVATE tests/unit/lock_checks.c tests/unit/pool_checks.c)
  target_compile_definitions(cupool_objects PRIVATE CUPOOL_CHECK_LOCKS)
endif()
if(NOT WIN32)
  target_compile_definitions(cupool_objects PRIVATE "CUPOOL_API=__attribute__((visibility(\"default\")))")
  set_target_properties(cupool_objects PROPERTIES C_VISIBILITY_PRESET hidden)
endif()

# ---- Shared ----

add_library(cupool SHARED $<TARGET_OBJECTS:cupool_objects>)
add_library(cupool::cupool ALIAS cupool)
set_target_properties(cupool cupool_objects PROPERTIES
                      INTERPROCEDURAL_OPTIMIZATION ${CUPOOL_INLINE_ACROSS_FILES})

set(export_map ${PROJECT_SOURCE_DIR}/src/api/cupool.map)
if(WIN32)
  file(STRINGS ${export_map} exports REGEX "^ *cupool_")
  string(REGEX MATCHALL "cupool_[a-z0-9_]+" exports "${exports}")
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT cupool.def CONTENT "LIBRARY cupool.dll\nEXPORTS\n${exports}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${export_map})
  target_sources(cupool PRIVATE ${PROJECT_BINARY_DIR}/cupool.def)
  set_target_properties(cupool PROPERTIES PREFIX "")
else()
  target_link_options(cupool PRIVATE "LINKER:--version-script=${export_map}")
  # The SONAME does not follow the version, since no release breaks the ABI.
  set_target_properties(cupool PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                        LINK_DEPENDS ${export_map})
endif()

# ---- Static ----

if(MSVC OR NOT CMAKE_OBJCOPY)
  add_library(cupool_static STATIC $<TARGET_OBJECTS:cupool_objects>)
else()
  # The objects become one, of machine code, in which all names but the ABI's are local. So they do
  # not collide with a program's own, and its linker needs no plugin.
  separate_arguments(merge_options NATIVE_COMMAND "${CMAKE_C_FLAGS}")
  if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
    list(APPEND merge_options ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET})
  endif()
  if(CUPOOL_INLINE_ACROSS_FILES)
    list(APPEND merge_options ${CMAKE_C_COMPILE_OPTIONS_IPO} ${CMAKE_C_LINK_OPTIONS_IPO})
    if(CMAKE_C_COMPILER_ID STREQUAL GNU)
      list(APPEND merge_options -flinker-output=nolto-rel)
    endif()
  endif()
  set(merged ${PROJECT_BINARY_DIR}/${CMAKE_CFG_INTDIR}/cupool${CMAKE_C_OUTPUT_EXTENSION})
  add_custom_command(OUTPUT ${merged}
    COMMAND ${CMAKE_C_COMPILER} ${merge_options} -r -nostdlib $<TARGET_OBJECTS:cupool_objects> -o ${merged}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=cupool_* ${merged}
    DEPENDS cupool_objects $<TARGET_OBJECTS:cupool_objects> COMMAND_EXPAND_LISTS VERBATIM)
  add_library(cupool_static STATIC ${merged})
endif()
add_library(cupool::static ALIAS cupool_static)
set_target_properties(cupool_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)
# MSVC has given this name to the DLL's import library.
if(NOT MSVC)
  set_target_properties(cupool_static PROPERTIES OUTPUT_NAME cupool)
endif()
if(NOT CUPOOL_INSTALL)
  set_target_properties(cupool_static PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

foreach(library cupool cupool_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
endforeach()

# The Python package compiles PyTorch's allocator against the header beside its library.
configure_file(include/cupool.h cupool.h COPYONLY)
if(SKBUILD)
  install(FILES include/cupool.h DESTINATION cupool COMPONENT python)
endif()
