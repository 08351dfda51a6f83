cmake_minimum_required(VERSION 3.25)
project(pinyard
  VERSION 0.1.0
  DESCRIPTION "The memory layer of a communication runtime: register, allocate, share"
  LANGUAGES C CXX)

option(PINYARD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(PINYARD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(PINYARD_TOOLS "Build the pinyard command" ${PROJECT_IS_TOP_LEVEL})
option(PINYARD_INTEGRATIONS "Build the Open MPI plug-ins" ${PROJECT_IS_TOP_LEVEL})
option(PINYARD_BENCHMARKS "Build the benchmarks" OFF)
option(PINYARD_WERROR "Treat warnings as errors" OFF)
set(PINYARD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as thread")
set(PINYARD_UCX_PREFIX "" CACHE PATH "Prefix of UCX 1.22, a peer in the benchmarks")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Rooms.cmake)

if(PINYARD_TESTS)
  enable_testing()
endif()

add_subdirectory(src)
pinyard_add_existing(PINYARD_TOOLS tools/pinyard)
pinyard_add_existing(PINYARD_INTEGRATIONS integrations/openmpi)
pinyard_add_existing(PINYARD_EXAMPLES examples)
pinyard_add_existing(PINYARD_TESTS tests)
pinyard_add_existing(PINYARD_BENCHMARKS bench)
include(cmake/Install.cmake)
