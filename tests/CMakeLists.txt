include(GoogleTest)

# Tests compile several times faster without optimisation; the library under them keeps its own.
add_compile_options(-O0)

add_library(test_support STATIC support/child.cpp support/files.cpp support/pattern.cpp
  support/restrictions.cpp support/results.cpp support/usage.cpp)
set_source_files_properties(support/pattern.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(test_support PUBLIC . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(test_support PUBLIC pinyard_static GTest::gtest)

set(PINYARD_GUEST_RUN "${CMAKE_CURRENT_SOURCE_DIR}/guest-run")

# pinyard_add_guest_run(NAME SECONDS COMMAND...) adds a test whose command boots the guest.
function(pinyard_add_guest_run name seconds)
  get_filename_component(area "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  math(EXPR with_first_download "${seconds} + 150")
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${area};guest" RESOURCE_LOCK guest
    TIMEOUT ${with_first_download} ENVIRONMENT "GUEST_TIMEOUT=${seconds}")
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)  # the guest runs this machine's own programs
    set_tests_properties(${name} PROPERTIES DISABLED ON)
  endif()
endfunction()

# pinyard_add_model(NAME MODEL) adds a test that checks a Promela model with spin.
find_program(SPIN spin)
function(pinyard_add_model name model)
  if(PINYARD_SANITIZE)
    return()  # it runs none of the library
  endif()
  get_filename_component(area "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  add_test(NAME ${name} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMAND "${PROJECT_SOURCE_DIR}/tests/check-model" ${model})
  set_tests_properties(${name} PROPERTIES LABELS "${area};model" TIMEOUT 150
    DISABLED $<NOT:$<BOOL:${SPIN}>>)
endfunction()

# pinyard_add_test(NAME SOURCES ... [LIBRARIES ...] [LABELS ...] [TIMEOUT SECONDS]
#                  [OPTIMIZED] [GUEST])
# Builds the GoogleTest program NAME. Each case runs in a process of its own, and carries its
# folder's name as a label. A GUEST program runs whole, in one boot of the guest. A program that
# tests the inlined fast paths is OPTIMIZED, as users' programs are; not under a sanitizer, which
# sees more of the accesses without.
function(pinyard_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OPTIMIZED;GUEST" "TIMEOUT" "SOURCES;LIBRARIES;LABELS")
  if(arg_GUEST AND PINYARD_SANITIZE)
    return()  # too slow under emulation
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 150)
  endif()
  get_filename_component(area "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  set(labels ${area} ${arg_LABELS})

  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main ${arg_LIBRARIES})
  if(arg_OPTIMIZED AND NOT PINYARD_SANITIZE)
    target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Unoptimised>>:-O2>)
  endif()

  list(LENGTH arg_SOURCES source_count)
  if(NOT CMAKE_UNITY_BUILD AND source_count GREATER 2)  # it is half of each file's time
    target_precompile_headers(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")
  endif()

  if(arg_GUEST)
    pinyard_add_guest_run(${name} ${arg_TIMEOUT} "${PINYARD_GUEST_RUN}" $<TARGET_FILE:${name}>)
    return()
  endif()

  # Discovery flattens a list, so the labels are set afterwards.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT ${arg_TIMEOUT}
    ENVIRONMENT "RC_PARAMS=seed=1")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}_labels.cmake")
  file(CONFIGURE OUTPUT "${script}" @ONLY CONTENT [[
if(@name@_TESTS)
  set_tests_properties(${@name@_TESTS} PROPERTIES LABELS "@labels@")
endif()
]])
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

set(folders backing base c cache component pool ranges share watch)
if(NOT CMAKE_CROSSCOMPILING)  # these start programs
  list(APPEND folders camera command cuda docs faults fuzz host kvstore mpi scale soak stream)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

# Other builds compile these. They are declared here, so that editors and clang-tidy find them.
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL install/users/user.c install/users/cxx/user.cpp
  "${PROJECT_SOURCE_DIR}/src/backends/cuda/absent.cpp")
target_compile_definitions(built_elsewhere PRIVATE PINYARD_CUDA_MISSING="")
target_link_libraries(built_elsewhere PRIVATE test_support)
set_target_properties(built_elsewhere PROPERTIES UNITY_BUILD OFF)
