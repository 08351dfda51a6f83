find_package(CLI11 CONFIG QUIET)
find_package(fmt CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
if(NOT (CLI11_FOUND AND fmt_FOUND AND nlohmann_json_FOUND))
  message(WARNING "pinyard: the command is not built; it needs CLI11, fmt and nlohmann-json "
                  "(libcli11-dev libfmt-dev nlohmann-json3-dev)")
  return()
endif()

add_executable(pinyard_command check.cpp doctor.cpp info.cpp main.cpp mpirun.cpp output.cpp
  reclaim.cpp stat.cpp doctor/allocate.cpp doctor/partner.cpp doctor/register.cpp
  doctor/sample.cpp doctor/share.cpp)
# Its libraries are large headers, and none of its own code is hot: compile it once, unoptimised.
set_target_properties(pinyard_command PROPERTIES OUTPUT_NAME pinyard)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(pinyard_command PROPERTIES UNITY_BUILD ON)
endif()
target_compile_options(pinyard_command PRIVATE -O0)
# It looks into pools and at the watcher, which the shared library does not export.
target_include_directories(pinyard_command PRIVATE . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(pinyard_command PRIVATE
  pinyard_static CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
if(TARGET PkgConfig::URING)
  target_link_libraries(pinyard_command PRIVATE PkgConfig::URING)
  target_compile_definitions(pinyard_command PRIVATE PINYARD_WITH_URING)
endif()

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(pinyard_command PRIVATE PINYARD_BIN_TO_LIB="${bin_to_lib}")

configure_file(pinyard.1.in pinyard.1 @ONLY)
install(TARGETS pinyard_command)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/pinyard.1" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
