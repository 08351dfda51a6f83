include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/pinyard")
install(TARGETS pinyard pinyard_static EXPORT pinyard-targets)
install(DIRECTORY include/pinyard TYPE INCLUDE)
install(EXPORT pinyard-targets NAMESPACE pinyard:: FILE pinyard-config.cmake
        DESTINATION "${package_dir}")
write_basic_package_version_file(pinyard-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/pinyard.pc.in pinyard.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/pinyard-config-version.cmake" DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/pinyard.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
