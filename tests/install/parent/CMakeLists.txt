cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES C)
enable_testing()

function(read_flags into)
  get_directory_property(options COMPILE_OPTIONS)
  get_directory_property(link_options LINK_OPTIONS)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  set(${into} "${CMAKE_BUILD_TYPE} ${CMAKE_C_FLAGS} ${CMAKE_C_STANDARD} ${CMAKE_CXX_STANDARD} \
${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${BUILD_SHARED_LIBS} ${options} ${link_options} ${definitions}"
      PARENT_SCOPE)
endfunction()

read_flags(before)
include(FetchContent)
FetchContent_Declare(pinyard GIT_REPOSITORY "${URL}" GIT_TAG main)
FetchContent_MakeAvailable(pinyard)
read_flags(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "pinyard changed its parent's flags from '${before}' to '${after}'")
endif()

add_subdirectory(../users users)
