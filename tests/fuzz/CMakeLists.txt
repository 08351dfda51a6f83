# Without PINYARD_FUZZ it is only declared, so that clang-tidy finds its sources.
add_executable(fuzzer EXCLUDE_FROM_ALL
  address.cpp descriptor.cpp driver.cpp handle.cpp hints.cpp input.cpp owner.cpp message.cpp
  interceptor.cpp leases.cpp list.cpp pool_file.cpp sample_pool.cpp settings.cpp ticket.cpp
  trailer.cpp)
target_link_libraries(fuzzer PRIVATE test_support)
if(NOT PINYARD_FUZZ)
  return()
endif()

set_target_properties(fuzzer PROPERTIES EXCLUDE_FROM_ALL OFF)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
foreach(target IN ITEMS
    address descriptor handle hints leases list message pool_file settings ticket trailer)
  add_test(NAME fuzz_${target} COMMAND fuzzer --target=${target} -max_total_time=2 -seed=1)
  set_tests_properties(fuzz_${target} PROPERTIES LABELS fuzz TIMEOUT 150)
endforeach()
