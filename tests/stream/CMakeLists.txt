if(TARGET pinyard-stream)
  pinyard_add_test(stream_test SOURCES stream_test.cpp)
  target_compile_definitions(stream_test PRIVATE STREAM="$<TARGET_FILE:pinyard-stream>"
                                                 LIBRARY="$<TARGET_SONAME_FILE:pinyard>")
  add_dependencies(stream_test pinyard-stream)
endif()
