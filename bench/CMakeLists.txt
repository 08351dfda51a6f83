find_package(benchmark REQUIRED CONFIG)

# pinyard_add_benchmark(NAME SOURCES ... [LIBRARIES ...] [OWN_MAIN])
# Builds one contender. Peers patch libc, so each gets a program of its own; pinyard's contenders
# link pinyard::pinyard, the shared library, as a user does.
add_custom_target(benchmarks)
function(pinyard_add_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OWN_MAIN" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/bench")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES}
    $<IF:$<BOOL:${arg_OWN_MAIN}>,benchmark::benchmark,benchmark::benchmark_main>)
  add_dependencies(benchmarks ${name})
endfunction()

foreach(folder IN ITEMS c cache kvstore mpi pool python runner scale share uring watch)
  add_subdirectory(${folder})
endforeach()
