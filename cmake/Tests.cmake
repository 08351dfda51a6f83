# Settles PINYARD_TESTS for this run. A plain `cmake -B build` must give a library wherever there is
# a compiler, while tests that were asked for must never be left out in silence.

if(PROJECT_IS_TOP_LEVEL AND DEFINED BUILD_TESTING AND NOT BUILD_TESTING)
  set(PINYARD_TESTS OFF)
endif()
if(NOT PINYARD_TESTS)
  return()
endif()

find_package(GTest CONFIG QUIET)
find_package(rapidcheck CONFIG QUIET)
if(TARGET GTest::gmock AND TARGET rapidcheck)
  enable_testing()
  return()
endif()

set(needs "GoogleTest, GoogleMock and RapidCheck (libgtest-dev libgmock-dev librapidcheck-dev)")
if(NOT PINYARD_TESTS STREQUAL AUTO)
  message(FATAL_ERROR "pinyard: the tests need ${needs}")
endif()
message(STATUS "pinyard: the tests are not built; they need ${needs}")
set(PINYARD_TESTS OFF)
