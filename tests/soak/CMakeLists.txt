# TSan cannot see that a block went from one thread to another by way of a second process.
if(NOT TARGET PkgConfig::URING OR PINYARD_SANITIZE STREQUAL thread)
  return()
endif()

add_executable(soak allocating.cpp main.cpp registering.cpp samples.cpp sharing.cpp)
target_link_libraries(soak PRIVATE test_support PkgConfig::URING)
add_test(NAME soak COMMAND soak 5)
set_tests_properties(soak PROPERTIES LABELS soak TIMEOUT 150)

if(NOT TARGET kvstore-server)
  return()
endif()
add_executable(soak-kvstore-client kvstore_client.cpp)
target_include_directories(soak-kvstore-client PRIVATE "${PROJECT_SOURCE_DIR}/examples/kvstore")
target_link_libraries(soak-kvstore-client PRIVATE pinyard::pinyard)
target_compile_options(soak-kvstore-client PRIVATE -O2)

# A sanitizer's own memory would pass the cap.
if(PINYARD_SANITIZE OR NOT TARGET pinyard_python OR NOT TARGET pinyard_command)
  return()
endif()
get_directory_property(python DIRECTORY "${PROJECT_SOURCE_DIR}/python" DEFINITION Python_EXECUTABLE)
add_dependencies(soak-kvstore-client kvstore-server camera camera-worker pinyard_command)
foreach(name kvstore camera training)
  add_test(NAME soak_${name} COMMAND "${python}" "${CMAKE_CURRENT_SOURCE_DIR}/programs.py" ${name} 2
    --build "${PROJECT_BINARY_DIR}")
  set_tests_properties(soak_${name} PROPERTIES LABELS soak TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
