if(TARGET kvstore-server)
  pinyard_add_test(kvstore_test TIMEOUT 200 SOURCES kvstore_test.cpp LIBRARIES PkgConfig::URING)
  target_include_directories(kvstore_test PRIVATE "${PROJECT_SOURCE_DIR}/examples/kvstore")
  target_compile_definitions(kvstore_test PRIVATE SERVER="$<TARGET_FILE:kvstore-server>"
                                                  DEMO="$<TARGET_FILE:kvstore-demo>")
  add_dependencies(kvstore_test kvstore-server kvstore-demo)
endif()
