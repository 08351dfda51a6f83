# pinyard-halo is built with Open MPI, and pinyard-halo-mpich with MPICH, where they are installed.
function(pinyard_add_halo name mpi)
  pkg_check_modules(HALO_${mpi} QUIET IMPORTED_TARGET ${mpi})
  if(HALO_${mpi}_FOUND)
    add_executable(${name} main.cpp exchange.cpp rdma.cpp)
    target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_link_libraries(${name} PRIVATE pinyard::pinyard PkgConfig::VERBS PkgConfig::HALO_${mpi})
  endif()
endfunction()

if(TARGET PkgConfig::VERBS)
  pinyard_add_halo(pinyard-halo ompi-c)
  pinyard_add_halo(pinyard-halo-mpich mpich)
endif()
