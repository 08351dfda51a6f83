pinyard_add_test(pool_test OPTIMIZED LIBRARIES rapidcheck SOURCES
  allocate_test.cpp closed_descriptors_test.cpp elastic_test.cpp exit_test.cpp path_test.cpp
  channel_test.cpp clone_test.cpp file_test.cpp lifetime_test.cpp members_test.cpp
  each_write_test.cpp migration_test.cpp model_test.cpp names_test.cpp room_test.cpp
  sample_file.cpp steady_cost_test.cpp tracer.cpp trim_test.cpp wait_test.cpp)
target_compile_definitions(pool_test PRIVATE
  PINYARD_POOL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_options(pool_test PRIVATE LINKER:-z,now)  # Tests that count steps would count the binding.

if(TARGET PkgConfig::URING)
  pinyard_add_test(pool_uring_test SOURCES late_reads_test.cpp LIBRARIES PkgConfig::URING)
endif()

# Optimised, so that the inlined paths are the instructions that users run. Lazy binding would make
# one run differ from the next.
pinyard_add_test(pool_kill_test OPTIMIZED
  SOURCES each_instruction_test.cpp random_kills_test.cpp tracer.cpp)
target_link_options(pool_kill_test PRIVATE LINKER:-z,now)

pinyard_add_test(channel_test SOURCES
  channel_ending_test.cpp channel_loss_test.cpp
  channel_messages_test.cpp channel_options_test.cpp channel_waiting_test.cpp)
pinyard_add_test(channel_kill_test OPTIMIZED
  SOURCES channel_kills_test.cpp channel_steps_test.cpp tracer.cpp)
target_link_options(channel_kill_test PRIVATE LINKER:-z,now)

pinyard_add_model(BacklogAndInbox.ModelCheck backlog_and_inbox.pml)
pinyard_add_model(Parts.ModelCheck parts.pml)
pinyard_add_model(WakeUp.ModelCheck wake_up.pml)
pinyard_add_model(SendAndRecover.ModelCheck send_and_recover.pml)
