pinyard_add_test(base_test LIBRARIES rapidcheck
  SOURCES result_test.cpp buffer_test.cpp text_test.cpp wire_test.cpp copy_test.cpp os_test.cpp)

# The public headers promise to compile without exceptions or RTTI.
add_library(headers_without_exceptions OBJECT headers.cpp)
target_link_libraries(headers_without_exceptions PRIVATE pinyard::pinyard)
target_compile_options(headers_without_exceptions PRIVATE -fno-exceptions -fno-rtti)
