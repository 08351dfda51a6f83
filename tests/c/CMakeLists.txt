pinyard_add_test(test_c SOURCES cache_test.cpp conventions_test.cpp pool_test.cpp share_test.cpp)

foreach(vendor IN ITEMS URING FABRIC)
  if(TARGET PkgConfig::${vendor})
    string(TOLOWER ${vendor} name)
    target_sources(test_c PRIVATE ${name}_test.cpp)
    target_link_libraries(test_c PRIVATE PkgConfig::${vendor})
  endif()
endforeach()

if(TARGET PkgConfig::VERBS)
  pinyard_add_test(test_c_guest GUEST SOURCES verbs_test.cpp LIBRARIES PkgConfig::VERBS)
endif()

if(NOT PINYARD_CUDA_MISSING AND EXISTS "${PROJECT_SOURCE_DIR}/tests/cuda/double")
  target_sources(test_c PRIVATE cuda_host_test.cpp)
  target_compile_definitions(test_c PRIVATE CUDA_DOUBLE="$<TARGET_FILE:cuda_double>")
  add_dependencies(test_c cuda_double)
endif()
