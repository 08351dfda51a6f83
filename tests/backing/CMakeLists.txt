pinyard_add_test(backing_test SOURCES backing_test.cpp hints_test.cpp pmr_test.cpp)
target_compile_definitions(backing_test PRIVATE
  $<$<BOOL:${HWLOC_FOUND}>:TOPOLOGY="${CMAKE_CURRENT_SOURCE_DIR}/two_sockets.xml">)

if(NOT PINYARD_SANITIZE)
  # The wrapper reads, on the host, what the guest wrote into the device's window.
  add_executable(backing_guest_test guest_test.cpp)
  target_link_libraries(backing_guest_test PRIVATE test_support GTest::gtest_main)
  pinyard_add_guest_run(backing_guest_test 150
    "${CMAKE_CURRENT_SOURCE_DIR}/with-window" "${PINYARD_GUEST_RUN}" $<TARGET_FILE:backing_guest_test>)
endif()
