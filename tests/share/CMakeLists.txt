add_library(xpmem_double SHARED xpmem_double.cpp)
target_include_directories(xpmem_double PRIVATE "${PROJECT_SOURCE_DIR}/src"
                                                "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(xpmem_double PRIVATE Threads::Threads)

pinyard_add_test(share_test
  SOURCES owner.cpp admission_test.cpp by_address_test.cpp fallback_test.cpp lifetime_test.cpp
          lists_test.cpp loans_test.cpp mapped_test.cpp suite_test.cpp
          viewed_blocks_test.cpp xpmem_test.cpp
  LIBRARIES xpmem_double)
target_compile_definitions(share_test PRIVATE XPMEM_DOUBLE="$<TARGET_FILE:xpmem_double>")

if(PINYARD_SANITIZE)
  return()
endif()

pinyard_add_test(share_guest_test GUEST SOURCES guest_test.cpp)

add_test(NAME share_on_xpmem_module
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/on-xpmem-module" "${PINYARD_GUEST_RUN}"
          $<TARGET_FILE:share_test>)
set_tests_properties(share_on_xpmem_module PROPERTIES
  LABELS "share;guest" RESOURCE_LOCK guest SKIP_RETURN_CODE 77 TIMEOUT 1000)
