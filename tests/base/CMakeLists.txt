pinyard_add_test(base_test LIBRARIES rapidcheck
  SOURCES result_test.cpp buffer_test.cpp text_test.cpp wire_test.cpp copy_test.cpp os_test.cpp)

add_executable(cxx_interface interface.cpp)
target_link_libraries(cxx_interface PRIVATE pinyard::pinyard)
target_compile_options(cxx_interface PRIVATE -fno-exceptions -fno-rtti)
