if(NOT TARGET PkgConfig::URING)
  message(STATUS "pinyard: no liburing, so examples/stream is not built")
  return()
endif()

add_executable(pinyard-stream main.cpp send.cpp receive.cpp pipe.cpp partner.cpp files.cpp)
target_link_libraries(pinyard-stream PRIVATE pinyard::pinyard PkgConfig::URING)
add_dependencies(examples pinyard-stream)
