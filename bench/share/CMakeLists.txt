include("${PROJECT_SOURCE_DIR}/bench/cache/UcxPeer.cmake")

pinyard_add_benchmark(bench_share SOURCES pinyard.cpp LIBRARIES pinyard::pinyard)
pinyard_add_benchmark(bench_share_plain SOURCES plain.cpp LIBRARIES pinyard::pinyard)
pinyard_add_ucx_benchmark(bench_share SOURCES ucx.cpp)

foreach(mpi IN ITEMS ompi-c mpich)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(PINYARD_${mpi} QUIET IMPORTED_TARGET ${mpi})
  endif()
  if(TARGET PkgConfig::PINYARD_${mpi})
    pinyard_add_benchmark(bench_share_${mpi} SOURCES mpi.cpp OWN_MAIN
                          LIBRARIES PkgConfig::PINYARD_${mpi})
  endif()
endforeach()
