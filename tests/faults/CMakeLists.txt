if(PINYARD_SANITIZE)
  return()  # a sanitizer owns malloc, and dies when one of its own system calls fails
endif()

pinyard_add_test(faults_test SOURCES creation_test.cpp fault.cpp heap.cpp sweep.cpp
  system_calls.cpp)
# Otherwise each of the thousands of forked trials would bind its symbols anew.
target_link_options(faults_test PRIVATE LINKER:-z,now)
