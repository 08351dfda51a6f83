if(NOT TARGET PkgConfig::URING)
  message(STATUS "pinyard: the watcher's tests need liburing")
  return()
endif()

add_library(watch_harness STATIC
  judge.cpp kernel_routes.cpp library_routes.cpp memory.cpp neighbour.cpp race.cpp staleness.cpp)
target_link_libraries(watch_harness PUBLIC test_support PkgConfig::URING ${CMAKE_DL_LIBS})
set_source_files_properties(race.cpp PROPERTIES COMPILE_OPTIONS -O2)

# Tells the tests a file's path, which is empty where it is missing.
function(watch_define macro path)
  if(NOT path)
    set(path "")
  endif()
  target_compile_definitions(watch_harness PUBLIC "${macro}=\"${path}\"")
endfunction()

# A library that the tests open at run time, if `wanted`.
function(watch_module macro wanted source)
  if(NOT wanted)
    watch_define(${macro} "")
    return()
  endif()
  string(TOLOWER "watch_${macro}" name)
  add_library(${name} MODULE modules/${source})
  target_include_directories(${name} PRIVATE .. "${PROJECT_SOURCE_DIR}/bench")
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(watch_harness ${name})
  watch_define(${macro} $<TARGET_FILE:${name}>)
endfunction()

# Nothing is patched under a sanitizer, so there are no neighbours to meet.
if(NOT PINYARD_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(WATCH_UCX QUIET IMPORTED_TARGET ucx)
  pkg_check_modules(WATCH_OPEN_MPI QUIET IMPORTED_TARGET ompi-c<5)  # 5 lacks some headers
  find_library(WATCH_OPAL open-pal HINTS ${WATCH_OPEN_MPI_LIBRARY_DIRS})
  find_library(WATCH_JEMALLOC libjemalloc.so.2)
  find_library(WATCH_MIMALLOC NAMES libmimalloc.so.2 libmimalloc.so.3)
  set(other_ucx "${PINYARD_UCX_PREFIX}")
endif()

watch_module(ZEROES_MODULE TRUE zeroes.cpp)
watch_module(LATE_MODULE TRUE late.cpp pinyard::pinyard)
watch_module(FABRIC_MODULE "${FABRIC_FOUND}" fabric.cpp PkgConfig::FABRIC)
watch_module(OPEN_MPI_MODULE "${WATCH_OPEN_MPI_FOUND}" open_mpi.c PkgConfig::WATCH_OPEN_MPI ${WATCH_OPAL})
watch_module(UCX_MODULE "${WATCH_UCX_FOUND}" ucx.cpp ucs ucm)
watch_module(UCX_PREFIX_MODULE "${other_ucx}" ucx.cpp
  "${other_ucx}/lib/libucs.so" "${other_ucx}/lib/libucm.so")
if(other_ucx)
  target_include_directories(watch_ucx_prefix_module SYSTEM PRIVATE "${other_ucx}/include")
endif()
watch_define(JEMALLOC "${WATCH_JEMALLOC}")
watch_define(MIMALLOC "${WATCH_MIMALLOC}")

add_executable(watch_allocator_user allocator_user.cpp)
target_link_libraries(watch_allocator_user PRIVATE watch_harness)

# What must hold on every build of libc; scripts/on-glibc runs it on the others.
pinyard_add_test(hooks_test SOURCES hooks_test.cpp staleness_test.cpp LIBRARIES watch_harness)

pinyard_add_test(watch_test
  SOURCES behaviour_test.cpp faults_test.cpp host_calls_test.cpp fallback_test.cpp neighbours_test.cpp race_test.cpp
          range_set_test.cpp listening_test.cpp raw_calls_test.cpp shared_memory_test.cpp
  LIBRARIES watch_harness)
add_dependencies(watch_test watch_allocator_user)
target_compile_definitions(watch_test PRIVATE ALLOCATOR_USER="$<TARGET_FILE:watch_allocator_user>")

if(TARGET PkgConfig::VERBS)
  pinyard_add_test(watch_guest_test GUEST TIMEOUT 400
    SOURCES guest_test.cpp verbs_judge.cpp behaviour_test.cpp
    LIBRARIES watch_harness PkgConfig::VERBS)
endif()
