# What `cmake --install` and CPack put where. The installed tree can be moved.

option(PINYARD_INSTALL "Install pinyard with the project" ${PROJECT_IS_TOP_LEVEL})
if(NOT PINYARD_INSTALL)
  return()
endif()
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/pinyard")
install(TARGETS pinyard pinyard_static pinyard_plugin EXPORT pinyard-targets)
install(DIRECTORY include/pinyard TYPE INCLUDE)
install(EXPORT pinyard-targets NAMESPACE pinyard:: FILE pinyard-config.cmake
        DESTINATION "${package_dir}")
write_basic_package_version_file(pinyard-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/pinyard-config-version.cmake" DESTINATION "${package_dir}")

set(pkgconfig_dir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
file(RELATIVE_PATH pkgconfig_to_prefix "${pkgconfig_dir}" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix "${pkgconfig_to_prefix}")
# A folder that was given as an absolute path replaces the prefix.
cmake_path(APPEND pkgconfig_libdir "\${prefix}" "${CMAKE_INSTALL_LIBDIR}")
cmake_path(APPEND pkgconfig_includedir "\${prefix}" "${CMAKE_INSTALL_INCLUDEDIR}")
configure_file(cmake/pinyard.pc.in pinyard.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/pinyard.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(TARGET pinyard-stream)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(pinyard-stream PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS pinyard-stream)
endif()

set(manual_dir "${CMAKE_INSTALL_DATAROOTDIR}/doc/pinyard")
install(FILES README.md CHANGELOG.md DESTINATION "${manual_dir}")
install(DIRECTORY docs examples DESTINATION "${manual_dir}")
# The manual links to the headers as they lie in the checkout.
file(RELATIVE_PATH manual_to_headers "${CMAKE_INSTALL_FULL_DATAROOTDIR}/doc/pinyard/include"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}/pinyard")
file(CREATE_LINK "${manual_to_headers}" "${PROJECT_BINARY_DIR}/manual-headers" SYMBOLIC)
install(FILES "${PROJECT_BINARY_DIR}/manual-headers" DESTINATION "${manual_dir}/include"
        RENAME pinyard)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()
