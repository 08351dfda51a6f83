add_library(slow_constructor MODULE slow_constructor.c)

pinyard_add_test(host_test
  SOURCES workload.cpp cancellation_test.cpp core_dump_test.cpp descriptors_test.cpp fork_test.cpp
          signals_test.cpp threads_test.cpp)
add_dependencies(host_test pinyard slow_constructor)
target_compile_definitions(host_test PRIVATE
  SHARED_LIBRARY="$<TARGET_FILE:pinyard>" SLOW_CONSTRUCTOR="$<TARGET_FILE:slow_constructor>"
  NM="${CMAKE_NM}")
