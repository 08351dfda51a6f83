# The plug-ins use Open MPI's internal interfaces, so they need its development headers, and fit
# only the release that they were built for.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET GLOBAL ompi-c>=4.1 ompi-c<6)
endif()
find_path(PINYARD_OPAL_HEADERS opal/mca/rcache/rcache.h
          PATHS ${OPENMPI_INCLUDE_DIRS} PATH_SUFFIXES openmpi NO_DEFAULT_PATH)
find_library(PINYARD_OPAL_LIBRARY open-pal HINTS ${OPENMPI_LIBRARY_DIRS})
if(NOT OPENMPI_FOUND OR NOT PINYARD_OPAL_HEADERS OR NOT PINYARD_OPAL_LIBRARY)
  message(STATUS "pinyard: no Open MPI plug-ins: they need the development headers of Open MPI "
                 "4.1 or 5")
  return()
endif()

if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5)
  # Open MPI's own copy of PMIx, if it has one, lies beside its other libraries.
  pkg_check_modules(PINYARD_PMIX QUIET pmix)
  find_path(PINYARD_PMIX_HEADERS pmix.h HINTS ${OPENMPI_INCLUDE_DIRS} ${PINYARD_PMIX_INCLUDE_DIRS})
  find_library(PINYARD_PMIX_LIBRARY pmix HINTS ${OPENMPI_LIBRARY_DIRS} ${PINYARD_PMIX_LIBRARY_DIRS})
  if(NOT PINYARD_PMIX_HEADERS OR NOT PINYARD_PMIX_LIBRARY)
    message(STATUS "pinyard: no Open MPI plug-ins: Open MPI 5's headers need PMIx's (libpmix-dev)")
    return()
  endif()
endif()

add_library(pinyard_opal INTERFACE)
target_include_directories(pinyard_opal SYSTEM INTERFACE
  ${OPENMPI_INCLUDE_DIRS} "${PINYARD_OPAL_HEADERS}")
target_include_directories(pinyard_opal INTERFACE .)
target_link_libraries(pinyard_opal INTERFACE "${PINYARD_OPAL_LIBRARY}")
if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5)
  target_include_directories(pinyard_opal SYSTEM INTERFACE "${PINYARD_PMIX_HEADERS}")
  # Searched last, so that Open MPI's own headers win where they are installed.
  target_compile_options(pinyard_opal INTERFACE
    "SHELL:-idirafter \"${CMAKE_CURRENT_SOURCE_DIR}/stand-ins\"")
endif()

set(built_into "${PROJECT_BINARY_DIR}/lib/pinyard/openmpi")
# The second stays when a build for another Open MPI is installed over this one.
set(installed_into "${CMAKE_INSTALL_LIBDIR}/pinyard/openmpi"
                   "${CMAKE_INSTALL_LIBDIR}/pinyard/openmpi-${OPENMPI_ompi-c_VERSION}")

add_custom_target(openmpi_plugins)
function(pinyard_add_mca_plugin name)
  add_library(${name} MODULE ${ARGN} component.cpp)
  target_link_libraries(${name} PRIVATE pinyard::pinyard pinyard_opal ${CMAKE_DL_LIBS})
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
  foreach(folder IN LISTS installed_into)
    install(TARGETS ${name} LIBRARY DESTINATION "${folder}" COMPONENT openmpi)
  endforeach()
  add_dependencies(openmpi_plugins ${name})
endfunction()

pinyard_add_mca_plugin(mca_mpool_pinyard mpool_component.cpp mpool_module.cpp growing_pool.cpp)
if(OPENMPI_ompi-c_VERSION VERSION_LESS 5)
  pinyard_add_mca_plugin(mca_rcache_grdma rcache_component.cpp rcache_module.cpp)
else()
  pinyard_add_mca_plugin(mca_rcache_pinyard rcache_component.cpp rcache_module.cpp)
  pinyard_add_mca_plugin(mca_smsc_pinyard smsc.cpp)
  target_link_libraries(mca_smsc_pinyard PRIVATE "${PINYARD_PMIX_LIBRARY}")
endif()

# `pinyard mpirun` compares this with the user's Open MPI.
file(CONFIGURE OUTPUT "${built_into}/built-for" CONTENT "${OPENMPI_ompi-c_VERSION}\n")
foreach(folder IN LISTS installed_into)
  install(FILES "${built_into}/built-for" DESTINATION "${folder}" COMPONENT openmpi)
endforeach()
