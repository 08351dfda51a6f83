option(PINYARD_CUDA "Build the CUDA back end where cuda.h is found" ON)
find_path(PINYARD_CUDA_INCLUDE_DIR cuda.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH ENV CONDA_PREFIX
  PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include
  DOC "The folder of cuda.h, from CUDA 12.0 or later")

if(NOT PINYARD_CUDA)
  set(missing "PINYARD_CUDA was OFF")
elseif(NOT EXISTS "${PINYARD_CUDA_INCLUDE_DIR}/cuda.h")
  set(missing "cuda.h was not found (set PINYARD_CUDA_INCLUDE_DIR)")
else()
  file(STRINGS "${PINYARD_CUDA_INCLUDE_DIR}/cuda.h" version REGEX "^#define CUDA_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(NOT version GREATER_EQUAL 12000)
    set(missing "cuda.h was older than CUDA 12.0 (set PINYARD_CUDA_INCLUDE_DIR)")
  endif()
endif()
# Why there is no back end; empty if there is one.
set(PINYARD_CUDA_MISSING "${missing}" CACHE INTERNAL "")

if(PINYARD_CUDA_MISSING)
  message(STATUS "pinyard: no CUDA back end: ${missing}")
  pinyard_room(cuda absent.cpp)
  target_compile_definitions(pinyard_room_cuda PRIVATE PINYARD_CUDA_MISSING="${missing}")
  return()
endif()

pinyard_room(cuda
  allocation.cpp context.cpp copy.cpp device.cpp driver.cpp events.cpp exported.cpp
  import.cpp import_cache.cpp exporter.cpp link.cpp mechanism.cpp)
target_include_directories(pinyard_room_cuda SYSTEM PRIVATE "${PINYARD_CUDA_INCLUDE_DIR}")
