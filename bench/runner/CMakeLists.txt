find_package(nlohmann_json REQUIRED CONFIG)
find_package(fmt REQUIRED CONFIG)

add_executable(bench_compare compare.cpp contender.cpp)
target_compile_options(bench_compare PRIVATE -O0)
target_link_libraries(bench_compare PRIVATE nlohmann_json::nlohmann_json fmt::fmt)
add_dependencies(benchmarks bench_compare)
