# This folder also builds by itself, against an installed pinyard.
if(NOT TARGET pinyard::pinyard)
  cmake_minimum_required(VERSION 3.16)
  project(camera LANGUAGES CXX)
  find_package(pinyard REQUIRED)
endif()

add_executable(camera camera.cpp)
target_link_libraries(camera PRIVATE pinyard::pinyard)
add_executable(camera-worker worker.cpp)
target_link_libraries(camera-worker PRIVATE pinyard::pinyard)

if(TARGET examples)
  add_dependencies(examples camera camera-worker)
endif()
