add_executable(bench_mpi_cost cost.cpp)
target_link_libraries(bench_mpi_cost PRIVATE pinyard::pinyard)
add_dependencies(benchmarks bench_mpi_cost)

if(NOT TARGET openmpi_plugins)
  return()
endif()

pinyard_add_benchmark(bench_mpi_rcache OWN_MAIN SOURCES rcache.cpp LIBRARIES pinyard_opal)
target_compile_definitions(bench_mpi_rcache PRIVATE PLUGINS="$<TARGET_FILE_DIR:mca_rcache_grdma>")
add_dependencies(bench_mpi_rcache openmpi_plugins)

if(TARGET pinyard_command)
  pinyard_add_benchmark(bench_mpi_netpipe OWN_MAIN SOURCES netpipe.cpp)
  target_compile_definitions(bench_mpi_netpipe PRIVATE COMMAND="$<TARGET_FILE:pinyard_command>")
  add_dependencies(bench_mpi_netpipe openmpi_plugins pinyard_command)
endif()
