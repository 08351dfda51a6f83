if(PINYARD_CUDA_MISSING)
  add_test(NAME cuda_tests COMMAND "${CMAKE_COMMAND}" -E echo "skipped: ${PINYARD_CUDA_MISSING}")
  set_tests_properties(cuda_tests PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "skipped: ")
  add_custom_target(gpu-check
    COMMAND "${CMAKE_COMMAND}" -E echo "gpu-check cannot be built: ${PINYARD_CUDA_MISSING}"
    COMMAND "${CMAKE_COMMAND}" -E false VERBATIM)
  return()
endif()
include_directories(SYSTEM "${PINYARD_CUDA_INCLUDE_DIR}")

# The double bears the driver's name, so it has a folder to itself.
add_library(cuda_double SHARED double/capture.cpp double/card.cpp double/contexts.cpp
  double/events.cpp double/ipc_memory.cpp double/memory.cpp double/state.cpp double/streams.cpp
  double/virtual_memory.cpp)
target_link_libraries(cuda_double PRIVATE Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/double")

add_library(cuda_cases OBJECT cache_test.cpp driver_test.cpp gpu.cpp host_registrar_test.cpp
  imports_test.cpp ordering_test.cpp owner.cpp pool_test.cpp rules_test.cpp sharing_test.cpp
  verbs_test.cpp)
target_link_libraries(cuda_cases PUBLIC test_support cuda_double)
pinyard_add_test(cuda_test SOURCES $<TARGET_OBJECTS:cuda_cases> LIBRARIES cuda_double)

# The same cases, with no path to the double: it runs on whichever driver the machine has.
add_executable(gpu-check check/benchmark.cpp check/main.cpp check/probes.cpp)
target_link_libraries(gpu-check PRIVATE cuda_cases)
set_target_properties(gpu-check PROPERTIES SKIP_BUILD_RPATH ON)
if(NOT PINYARD_SANITIZE)
  target_link_options(gpu-check PRIVATE -static-libstdc++ -static-libgcc)
endif()

add_test(NAME GpuCheck.RunsAgainstTheDouble COMMAND gpu-check Copy. probes benchmark)
set_tests_properties(GpuCheck.RunsAgainstTheDouble PROPERTIES LABELS cuda TIMEOUT 150
  ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:cuda_double>")
