# TSan cannot see that a block went from one thread to another by way of a second process.
if(NOT TARGET PkgConfig::URING OR PINYARD_SANITIZE STREQUAL thread)
  return()
endif()

add_executable(soak allocating.cpp main.cpp registering.cpp samples.cpp sharing.cpp)
target_link_libraries(soak PRIVATE test_support PkgConfig::URING)
add_test(NAME soak COMMAND soak 5)
set_tests_properties(soak PROPERTIES LABELS soak TIMEOUT 150)

if(TARGET pinyard_heap AND TARGET pinyard_command)
  add_test(NAME soak_on_the_shared_heap COMMAND pinyard_command run $<TARGET_FILE:soak> 5)
  set_tests_properties(soak_on_the_shared_heap PROPERTIES LABELS soak TIMEOUT 150)
endif()
