# The Python package. scikit-build-core installs the extension into a wheel. Any other build puts a
# package that can be imported into python/ of the build folder.

if(SKBUILD)
  set(wanted REQUIRED)
elseif(NOT DEFINED Python_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python_EXECUTABLE /usr/bin/python3)  # the one that the system's NumPy and PyTorch are for
endif()
find_package(Python 3.10 ${wanted} COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  find_package(pybind11 CONFIG ${wanted})
endif()
if(NOT pybind11_FOUND)
  message(WARNING "pinyard: the Python package and its tests are left out; they need Python 3.10 "
                  "or later with its headers, and pybind11 (python3-dev pybind11-dev)")
  return()
endif()

Python_add_library(pinyard_python MODULE WITH_SOABI
  native/calls.cpp native/channels.cpp native/fork.cpp native/member.cpp native/module.cpp
  native/pickling.cpp native/pipes.cpp native/reference.cpp native/sharing.cpp)
target_link_libraries(pinyard_python PRIVATE pinyard::static pybind11::headers)
# The library inside stays apart from any other copy of it in the process.
target_link_options(pinyard_python PRIVATE LINKER:--exclude-libs,ALL)
set(package "${CMAKE_CURRENT_BINARY_DIR}/pinyard")
set_target_properties(pinyard_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY "${package}"
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)  # pybind11's headers take most of the time
  set_target_properties(pinyard_python PROPERTIES UNITY_BUILD ON)
endif()

if(SKBUILD)
  install(TARGETS pinyard_python DESTINATION pinyard)
  return()
endif()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/pinyard"
  pinyard/*.py)
foreach(module IN LISTS modules)
  get_filename_component(folder "${package}/${module}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/pinyard/${module}" "${package}/${module}" SYMBOLIC)
endforeach()

if(NOT PINYARD_TESTS)
  return()
endif()

file(GLOB suites CONFIGURE_DEPENDS tests/test_*.py)
set(environment "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}" PYTHONDONTWRITEBYTECODE=1)
if(PINYARD_SANITIZE MATCHES "address")
  # The interpreter is not built with the sanitizer, so its runtime is loaded first, and with it the
  # C++ library, whose exceptions it intercepts. Python frees little at its exit, and its own
  # allocator would hide the ends of buffers.
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    set(runtime "libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so")
  else()
    set(runtime libasan.so)
  endif()
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" "-print-file-name=${runtime}"
    OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND environment "LD_PRELOAD=${runtime}:libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0
    PYTHONMALLOC=malloc)
  # The others spend their time in PyTorch, or set limits under which the sanitizer cannot run.
  list(FILTER suites INCLUDE REGEX "test_(pool|process|queue|share)\.py$")
endif()
foreach(suite IN LISTS suites)
  get_filename_component(name "${suite}" NAME_WE)
  add_test(NAME python_${name} COMMAND "${Python_EXECUTABLE}" -B -m pytest "${suite}")
  set_tests_properties(python_${name} PROPERTIES LABELS python TIMEOUT 400
    ENVIRONMENT "${environment}")
endforeach()

if(NOT PINYARD_SANITIZE)
  add_test(NAME python_cpython_suites
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/tests/cpython_suites.py")
  set_tests_properties(python_cpython_suites PROPERTIES LABELS cpython TIMEOUT 900
    SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endif()
