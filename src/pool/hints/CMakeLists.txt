pinyard_room(pool_hints hints.cpp topology.cpp)
if(HWLOC_FOUND)  # its header only: the library is opened at run time
  target_compile_definitions(pinyard_room_pool_hints PRIVATE PINYARD_HAS_HWLOC)
  target_include_directories(pinyard_room_pool_hints SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
endif()
