# This folder also builds by itself, against an installed pinyard.
if(NOT TARGET pinyard::plugin)
  cmake_minimum_required(VERSION 3.16)
  project(procmem LANGUAGES C)
  find_package(pinyard REQUIRED)
endif()

add_library(procmem MODULE procmem.c)
target_link_libraries(procmem PRIVATE pinyard::plugin)
set_target_properties(procmem PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
