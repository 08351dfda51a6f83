pinyard_room(api builtins.cpp describe.cpp description.cpp process.cpp c/buffer.cpp c/cache.cpp c/channel.cpp
  c/errors.cpp c/pool.cpp c/process.cpp c/share.cpp vendors/cuda_host.cpp vendors/fabric.cpp
  vendors/uring.cpp vendors/verbs.cpp)

# Only the vendors' headers are used; their libraries are opened at run time.
foreach(vendor IN ITEMS URING VERBS FABRIC)
  if(TARGET PkgConfig::${vendor})
    target_compile_definitions(pinyard_room_api PRIVATE PINYARD_WITH_${vendor})
    target_include_directories(pinyard_room_api SYSTEM PRIVATE ${${vendor}_INCLUDE_DIRS})
  endif()
endforeach()
if(NOT PINYARD_CUDA_MISSING)
  target_compile_definitions(pinyard_room_api PRIVATE PINYARD_WITH_CUDA)
  target_include_directories(pinyard_room_api SYSTEM PRIVATE "${PINYARD_CUDA_INCLUDE_DIR}")
endif()

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/pinyard.map")
target_link_options(pinyard PRIVATE "LINKER:--version-script=${exports}")
set_property(TARGET pinyard APPEND PROPERTY LINK_DEPENDS "${exports}")

# Plug-ins need the headers alone.
add_library(pinyard_plugin INTERFACE)
add_library(pinyard::plugin ALIAS pinyard_plugin)
set_target_properties(pinyard_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(pinyard_plugin INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Where only C is enabled, CMake knows no C++ features, nor to link the C++ run time.
set_target_properties(pinyard pinyard_static PROPERTIES
  INTERFACE_COMPILE_FEATURES "$<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>")
target_link_libraries(pinyard_static INTERFACE "$<$<LINK_LANGUAGE:C>:stdc++;m>")
