# Lets everything in tests/ that comes after this be written for POSIX.
foreach(header dlfcn.h sys/mman.h sys/resource.h sys/wait.h)
  file(CONFIGURE OUTPUT posix/${header} CONTENT "")
endforeach()
include_directories(${CMAKE_CURRENT_BINARY_DIR}/posix ${PROJECT_SOURCE_DIR}/include)
add_compile_options(-include ${CMAKE_CURRENT_LIST_DIR}/posix.h)
add_link_options(-static)
add_library(posix STATIC ${CMAKE_CURRENT_LIST_DIR}/posix.c)
link_libraries(posix)
