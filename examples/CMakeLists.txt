foreach(example demo copies host_memory running_out scope sharing)
  add_executable(${example} c/${example}.c)
  target_link_libraries(${example} PRIVATE cupool::cupool)
endforeach()
