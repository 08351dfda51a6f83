# The peer is bench/cache's.
pinyard_add_benchmark(bench_c SOURCES pinyard.cpp LIBRARIES pinyard::pinyard)
