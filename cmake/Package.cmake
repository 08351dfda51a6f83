# `cpack` in the build folder makes pinyard_VERSION_ARCH.deb. What is installed as the component
# "openmpi" goes into a package of its own, so that the library does not depend on Open MPI.

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The pinyard project" CACHE STRING "Maintainer of the .deb")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")

set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_NAME pinyard)
set(CPACK_DEBIAN_UNSPECIFIED_DESCRIPTION
    "The shared and static library, its C and C++ headers, the pinyard command and the manual.")
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_SUGGESTS "libibverbs-dev, libfabric-dev, liburing-dev")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

set(CPACK_DEBIAN_OPENMPI_DESCRIPTION "Plug-ins that put pinyard under Open MPI.")
set(CPACK_DEBIAN_OPENMPI_PACKAGE_DEPENDS "pinyard (= ${PROJECT_VERSION})")

include(CPack)
