pinyard_add_benchmark(bench_scale OWN_MAIN SOURCES job.cpp exports.cpp pool.cpp regions.cpp
  LIBRARIES pinyard::pinyard)
