# What the Python package cannot do in Python. It needs no Python headers, and is no public ABI.
add_library(cupool_python SHARED alloc.c builtin.c copy.c cupy.c dlpack.c gil.c label.c operand.c
                                 python.c torch.c types.c wrap.c ../../torch/streams.c)
target_link_libraries(cupool_python PRIVATE cupool)
if(WIN32)
  set(packaged_name cupool.dll)
  set_target_properties(cupool_python PROPERTIES PREFIX "")
else()
  set(packaged_name libcupool.so)
  target_link_options(cupool_python PRIVATE -Wl,-z,nodelete)
  set_target_properties(cupool_python PROPERTIES C_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# The package compiles PyTorch's allocator from these, which it finds beside the library.
file(GLOB allocator_sources CONFIGURE_DEPENDS ../../torch/*.h ../../torch/*.cpp)
foreach(source ${allocator_sources})
  get_filename_component(name ${source} NAME)
  configure_file(${source} ${PROJECT_BINARY_DIR}/torch_allocator/${name} COPYONLY)
endforeach()

if(SKBUILD)
  install(FILES ${allocator_sources} DESTINATION cupool/torch_allocator COMPONENT python)
  # A wheel holds no links, so cupool has one name there. The package loads it first, and the loader
  # then knows it by its SONAME.
  install(PROGRAMS $<TARGET_FILE:cupool> RENAME ${packaged_name} DESTINATION cupool COMPONENT python)
  install(TARGETS cupool_python LIBRARY DESTINATION cupool COMPONENT python
                                RUNTIME DESTINATION cupool COMPONENT python)
endif()
