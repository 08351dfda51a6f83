if(TARGET camera)
  pinyard_add_test(camera_test SOURCES camera_test.cpp)
  target_compile_definitions(camera_test PRIVATE CAMERA="$<TARGET_FILE:camera>"
                                                 WORKER="$<TARGET_FILE:camera-worker>")
  add_dependencies(camera_test camera camera-worker)
endif()
