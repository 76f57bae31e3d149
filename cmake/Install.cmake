# What cmake --install gives. No file in it names the prefix, so that can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS cupool cupool_static EXPORT cupool INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/cupool.h TYPE INCLUDE)
install(FILES CHANGELOG.md LICENSE TYPE DOC)
if(MINGW)
  # MSVC's lib makes an import library of its own from this.
  install(FILES ${PROJECT_BINARY_DIR}/cupool.def TYPE LIB)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/cupool)
install(EXPORT cupool NAMESPACE cupool:: FILE cupoolConfig.cmake DESTINATION ${package})
write_basic_package_version_file(cupoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cupoolConfigVersion.cmake DESTINATION ${package})

file(RELATIVE_PATH up_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM system_libraries PREPEND -l REGEX "^[^-]" OUTPUT_VARIABLE private_flags)
list(JOIN private_flags " " private_flags)
configure_file(cmake/cupool.pc.in cupool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cupool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
