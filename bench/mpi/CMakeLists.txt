add_executable(bench_mpi_cost cost.cpp)
target_link_libraries(bench_mpi_cost PRIVATE pinyard::pinyard)
add_dependencies(benchmarks bench_mpi_cost)

if(NOT TARGET openmpi_plugins)
  return()
endif()

pinyard_add_benchmark(bench_mpi_rcache OWN_MAIN SOURCES rcache.cpp LIBRARIES pinyard_opal)
pinyard_add_benchmark(bench_mpi_alloc_mem OWN_MAIN SOURCES alloc_mem.cpp
                      LIBRARIES PkgConfig::OPENMPI)
if(TARGET mca_smsc_pinyard)
  pinyard_add_benchmark(bench_mpi_smsc OWN_MAIN SOURCES smsc.cpp
                        LIBRARIES PkgConfig::OPENMPI ${CMAKE_DL_LIBS})
endif()
foreach(program IN ITEMS bench_mpi_rcache bench_mpi_alloc_mem bench_mpi_smsc)
  if(TARGET ${program})
    target_compile_definitions(${program} PRIVATE OMPI_SKIP_MPICXX
      PLUGINS="$<TARGET_FILE_DIR:mca_mpool_pinyard>")
    add_dependencies(${program} openmpi_plugins)
  endif()
endforeach()

if(TARGET pinyard_command)
  pinyard_add_benchmark(bench_mpi_netpipe OWN_MAIN SOURCES netpipe.cpp)
  target_compile_definitions(bench_mpi_netpipe PRIVATE COMMAND="$<TARGET_FILE:pinyard_command>")
  add_dependencies(bench_mpi_netpipe openmpi_plugins pinyard_command)
endif()
