if(PINYARD_SANITIZE)
  return()  # a sanitizer's own memory and mappings would swamp the figures
endif()

pinyard_add_test(scale_test SOURCES exports_test.cpp pool_test.cpp regions_test.cpp)
