# The library that `pinyard run` preloads, and the one that holds its private copy of pinyard.
if(PINYARD_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  return()  # a sanitizer must own malloc
endif()
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" PINYARD_HAS_STATIC_LIBSTDCXX)
if(NOT PINYARD_HAS_STATIC_LIBSTDCXX)
  message(STATUS "pinyard: no shared heap for `pinyard run`: it needs the static libstdc++")
  return()
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(libc_version GLIBC_2.2.5)
else()
  set(libc_version GLIBC_2.17)
endif()
configure_file(heap.map.in heap.map @ONLY)

add_library(pinyard_heap_service SHARED
  service/advert.cpp service/copy.cpp service/peers.cpp service/service.cpp service/worker.cpp)
target_link_libraries(pinyard_heap_service PRIVATE pinyard_static)
target_link_options(pinyard_heap_service PRIVATE LINKER:--wrap=pthread_atfork,--wrap=mmap
  LINKER:--gc-sections "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/service/service.map")

add_library(pinyard_heap SHARED arena.cpp fork.cpp heap.cpp malloc.cpp memory_calls.cpp next.cpp
  operators.cpp process.cpp report.cpp runs.cpp transfer.cpp)
target_link_libraries(pinyard_heap PRIVATE pinyard_heap_service -pthread ${CMAKE_DL_LIBS})
target_compile_definitions(pinyard_heap PRIVATE PINYARD_LIBC_VERSION="${libc_version}")
# Always optimised, since syscall() relies on a tail call. With no exceptions, it needs no C++
# library, and those of operator new pass through it.
target_compile_options(pinyard_heap PRIVATE -O2 -fno-exceptions -fno-builtin-malloc
  -fno-builtin-calloc -fno-builtin-free -fno-builtin-realloc -ftree-vectorize -fno-plt)
target_compile_options(pinyard_heap_service PRIVATE -O2 -ftree-vectorize)
target_link_options(pinyard_heap PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/heap.map" LINKER:--exclude-libs,ALL)

foreach(library IN ITEMS pinyard_heap pinyard_heap_service)
  string(REPLACE _ - name ${library})
  target_include_directories(${library} PRIVATE
    . "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
  target_link_options(${library} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:-z,now LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${library} PROPERTIES
    OUTPUT_NAME ${name}
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/pinyard"
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${library} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/pinyard")
endforeach()
