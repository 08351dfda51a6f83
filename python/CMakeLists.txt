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
  native/queue.cpp native/reference.cpp native/sharing.cpp native/ticket_queue.cpp)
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

file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/pinyard" pinyard/*.py)
file(MAKE_DIRECTORY "${package}")
foreach(module IN LISTS modules)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/pinyard/${module}" "${package}/${module}" SYMBOLIC)
endforeach()

if(PINYARD_TESTS)
  file(GLOB suites CONFIGURE_DEPENDS tests/test_*.py)
  foreach(suite IN LISTS suites)
    get_filename_component(name "${suite}" NAME_WE)
    add_test(NAME python_${name} COMMAND "${Python_EXECUTABLE}" -B -m pytest "${suite}")
    set_tests_properties(python_${name} PROPERTIES LABELS python TIMEOUT 400
      ENVIRONMENT "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
  endforeach()
endif()
