if(NOT TARGET pinyard_command)
  return()
endif()
find_package(nlohmann_json CONFIG REQUIRED)

pinyard_add_test(command_test SOURCES doctor_test.cpp pools_test.cpp usage_test.cpp
                 LIBRARIES nlohmann_json::nlohmann_json)

add_dependencies(command_test pinyard_command)
target_compile_definitions(command_test PRIVATE COMMAND="$<TARGET_FILE:pinyard_command>"
  MAN_PAGE="${PROJECT_SOURCE_DIR}/tools/pinyard/pinyard.1.in")

if(NOT PINYARD_CUDA_MISSING)
  target_compile_definitions(command_test PRIVATE CUDA_DOUBLE="$<TARGET_FILE:cuda_double>")
  target_include_directories(command_test SYSTEM PRIVATE "${PINYARD_CUDA_INCLUDE_DIR}")
  add_dependencies(command_test cuda_double)
endif()
