# The plug-ins use Open MPI's internal interfaces, so they need its development headers, and fit
# only the release that they were built for.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET GLOBAL ompi-c>=4.1 ompi-c<5)
endif()
find_path(PINYARD_OPAL_HEADERS opal/mca/rcache/rcache.h
          PATHS ${OPENMPI_INCLUDE_DIRS} PATH_SUFFIXES openmpi NO_DEFAULT_PATH)
find_library(PINYARD_OPAL_LIBRARY open-pal HINTS ${OPENMPI_LIBRARY_DIRS})
if(NOT OPENMPI_FOUND OR NOT PINYARD_OPAL_HEADERS OR NOT PINYARD_OPAL_LIBRARY)
  message(STATUS "pinyard: no Open MPI plug-ins: they need the development headers of Open MPI "
                 "4.1, and do not fit Open MPI 5")
  return()
endif()

add_library(pinyard_opal INTERFACE)
target_include_directories(pinyard_opal SYSTEM INTERFACE
  ${OPENMPI_INCLUDE_DIRS} "${PINYARD_OPAL_HEADERS}")
target_include_directories(pinyard_opal INTERFACE .)
target_link_libraries(pinyard_opal INTERFACE "${PINYARD_OPAL_LIBRARY}")

set(built_into "${PROJECT_BINARY_DIR}/lib/pinyard/openmpi")
set(installed_into "${CMAKE_INSTALL_LIBDIR}/pinyard/openmpi")

add_custom_target(openmpi_plugins)
function(pinyard_add_mca_plugin name)
  add_library(${name} MODULE ${ARGN} component.cpp)
  target_link_libraries(${name} PRIVATE pinyard::pinyard pinyard_opal)
  target_compile_definitions(${name} PRIVATE PINYARD_VERSION_MAJOR=${PROJECT_VERSION_MAJOR}
    PINYARD_VERSION_MINOR=${PROJECT_VERSION_MINOR} PINYARD_VERSION_PATCH=${PROJECT_VERSION_PATCH})
  # A memory hook calls in, so nothing binds lazily; what is held at the end points into the code.
  target_link_options(${name} PRIVATE LINKER:-z,now LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY "${built_into}"
    INSTALL_RPATH "$ORIGIN/../..")
  install(TARGETS ${name} LIBRARY DESTINATION "${installed_into}" COMPONENT openmpi)
  add_dependencies(openmpi_plugins ${name})
endfunction()

pinyard_add_mca_plugin(mca_rcache_grdma rcache_component.cpp rcache_module.cpp)
pinyard_add_mca_plugin(mca_mpool_pinyard mpool_component.cpp growing_pool.cpp)

# `pinyard mpirun` compares this with the user's Open MPI.
file(CONFIGURE OUTPUT "${built_into}/built-for" CONTENT "${OPENMPI_ompi-c_VERSION}\n")
install(FILES "${built_into}/built-for" DESTINATION "${installed_into}" COMPONENT openmpi)
