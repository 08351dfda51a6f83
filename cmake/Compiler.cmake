# Flags for pinyard's own targets. They are directory properties, so a parent project keeps its own.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
endif()

add_compile_options(
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wthread-safety>
  $<$<BOOL:${PINYARD_WERROR}>:-Werror>)

if(PINYARD_SANITIZE)
  add_compile_options(-fsanitize=${PINYARD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PINYARD_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

# Every vendor library is optional: test for the target PkgConfig::NAME.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(URING QUIET IMPORTED_TARGET liburing)
  pkg_check_modules(VERBS QUIET IMPORTED_TARGET libibverbs)
  pkg_check_modules(FABRIC QUIET IMPORTED_TARGET libfabric)
  pkg_check_modules(HWLOC QUIET IMPORTED_TARGET hwloc)
endif()
