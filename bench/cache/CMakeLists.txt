include(UcxPeer.cmake)

pinyard_add_benchmark(bench_cache SOURCES pinyard.cpp LIBRARIES pinyard::pinyard)
pinyard_add_ucx_benchmark(bench_cache SOURCES ucx.cpp)
