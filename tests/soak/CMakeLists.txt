# TSan cannot see that a block went from one thread to another by way of a second process.
if(NOT TARGET PkgConfig::URING OR PINYARD_SANITIZE STREQUAL thread)
  return()
endif()

add_executable(soak allocating.cpp main.cpp registering.cpp samples.cpp sharing.cpp)
target_link_libraries(soak PRIVATE test_support PkgConfig::URING)
add_test(NAME soak COMMAND soak 5)
set_tests_properties(soak PROPERTIES LABELS soak TIMEOUT 150)
