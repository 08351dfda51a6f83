if(NOT TARGET openmpi_plugins OR NOT TARGET pinyard_command OR NOT TARGET pinyard-halo
   OR NOT TARGET PkgConfig::URING)
  add_test(NAME mpi_tests COMMAND echo "skipped: they need Open MPI 4.1 or 5, libibverbs and liburing")
  set_tests_properties(mpi_tests PROPERTIES LABELS mpi SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# The plug-ins, loaded by Open MPI's portability layer into the test's own process.
pinyard_add_test(mpi_plugins_test SOURCES opal.cpp rcache_test.cpp mpool_test.cpp
                 LIBRARIES pinyard_opal PkgConfig::URING)
target_compile_definitions(mpi_plugins_test PRIVATE PLUGINS="$<TARGET_FILE_DIR:mca_mpool_pinyard>")
add_dependencies(mpi_plugins_test openmpi_plugins)
if(TARGET mca_rcache_pinyard)
  target_sources(mpi_plugins_test PRIVATE accelerator_test.cpp)
endif()
if(TARGET cuda_double)
  target_sources(mpi_plugins_test PRIVATE gpu_test.cpp)
  target_include_directories(mpi_plugins_test SYSTEM PRIVATE "${PINYARD_CUDA_INCLUDE_DIR}")
  target_compile_definitions(mpi_plugins_test PRIVATE CUDA_DOUBLE="$<TARGET_FILE:cuda_double>")
  add_dependencies(mpi_plugins_test cuda_double)
endif()

# MPI programs that know nothing of pinyard.
foreach(program IN ITEMS client workout)
  add_executable(mpi_${program} ${program}.cpp)
  target_compile_definitions(mpi_${program} PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_${program} PRIVATE PkgConfig::OPENMPI Threads::Threads)
endforeach()
target_compile_options(mpi_workout PRIVATE -O1)  # the guest emulates its loops

pinyard_add_test(mpi_jobs_test
  SOURCES job.cpp job_test.cpp mpirun_test.cpp halo_test.cpp smsc_test.cpp workout_test.cpp)
pinyard_add_test(mpi_guest_test GUEST TIMEOUT 400 SOURCES job.cpp guest_test.cpp)
foreach(test IN ITEMS mpi_jobs_test mpi_guest_test)
  if(TARGET ${test})
    target_compile_definitions(${test} PRIVATE
      BUILD_FOLDER="${PROJECT_BINARY_DIR}" CMAKE_PROGRAM="${CMAKE_COMMAND}"
      PROGRAMS="$<TARGET_FILE_DIR:mpi_client>" OPENMPI_RELEASE="${OPENMPI_ompi-c_VERSION}")
    add_dependencies(${test} openmpi_plugins pinyard_command mpi_workout)
  endif()
endforeach()
add_dependencies(mpi_jobs_test mpi_client pinyard-halo)
if(TARGET pinyard-halo-mpich)
  add_dependencies(mpi_jobs_test pinyard-halo-mpich)
endif()

if(NOT PINYARD_SANITIZE)  # too slow under emulation
  pinyard_add_guest_run(mpi_halo_on_two_guests 300 "${CMAKE_CURRENT_SOURCE_DIR}/two-guests"
                        $<TARGET_FILE:pinyard-halo>)
endif()
