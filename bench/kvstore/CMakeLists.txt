include("${PROJECT_SOURCE_DIR}/bench/cache/UcxPeer.cmake")

if(TARGET kvstore-server)
  pinyard_add_benchmark(bench_kvstore SOURCES pinyard.cpp LIBRARIES pinyard::pinyard)
  target_include_directories(bench_kvstore PRIVATE "${PROJECT_SOURCE_DIR}/examples/kvstore")
  target_compile_definitions(bench_kvstore PRIVATE SERVER="$<TARGET_FILE:kvstore-server>")
  add_dependencies(bench_kvstore kvstore-server)
endif()

if(PINYARD_UCX_PREFIX)
  find_library(PINYARD_UCP_LIBRARY ucp PATHS "${PINYARD_UCX_PREFIX}/lib" NO_DEFAULT_PATH)
  if(PINYARD_UCP_LIBRARY)
    pinyard_add_ucx_variant(bench_kvstore_ucx122 "${PINYARD_UCX_PREFIX}" SOURCES ucx.cpp
                            LIBRARIES "${PINYARD_UCP_LIBRARY}")
  endif()
endif()
