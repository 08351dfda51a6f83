pinyard_add_test(pool_test SOURCES allocate_test.cpp channel_test.cpp)

# Optimised, so that the inlined paths are the instructions that users run. Lazy binding would make
# one run differ from the next.
pinyard_add_test(pool_kill_test OPTIMIZED
  SOURCES each_instruction_test.cpp random_kills_test.cpp tracer.cpp)
target_link_options(pool_kill_test PRIVATE LINKER:-z,now)
