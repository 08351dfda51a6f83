include("${PROJECT_SOURCE_DIR}/bench/cache/UcxPeer.cmake")

if(TARGET PkgConfig::URING)
  pinyard_add_benchmark(bench_watch SOURCES pinyard.cpp LIBRARIES pinyard::pinyard PkgConfig::URING)
  pinyard_add_benchmark(bench_watch_plain SOURCES plain.cpp LIBRARIES PkgConfig::URING)
  pinyard_add_ucx_benchmark(bench_watch SOURCES ucx.cpp)
endif()

file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/scripts/on-glibc" "${PROJECT_BINARY_DIR}/bin/on-glibc" SYMBOLIC)
