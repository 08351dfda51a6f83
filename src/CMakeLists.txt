add_library(pinyard SHARED)
add_library(pinyard_static STATIC)
add_library(pinyard::pinyard ALIAS pinyard)
add_library(pinyard::static ALIAS pinyard_static)

# Raised by each release that changes a struct or an inlined layout, so an old binary fails to load.
set_target_properties(pinyard PROPERTIES SOVERSION 1)
set_target_properties(pinyard_static PROPERTIES OUTPUT_NAME pinyard EXPORT_NAME static)
# Patched libc code and the library's threads point into it, so it is never unloaded.
target_link_options(pinyard PRIVATE LINKER:-z,nodelete LINKER:-z,now)
target_link_options(pinyard_static INTERFACE LINKER:-z,nodelete)

foreach(library IN ITEMS pinyard pinyard_static)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE -pthread ${CMAKE_DL_LIBS})
endforeach()

foreach(folder IN ITEMS base os settings component plugin checkpoints copying watch ranges cache
  pool/backing pool/hints pool share
  backends/mapped backends/cma backends/relay backends/xpmem backends/cuda api)
  add_subdirectory(${folder})
endforeach()
