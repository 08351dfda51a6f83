# This folder knows only C; its subfolder adds C++.
cmake_minimum_required(VERSION 3.25)
project(users LANGUAGES C)

if(NOT TARGET pinyard::pinyard)
  find_package(pinyard 0.1 REQUIRED)
endif()

add_executable(c_user user.c)
target_link_libraries(c_user PRIVATE pinyard::pinyard)
add_executable(c_static_user user.c)
target_link_libraries(c_static_user PRIVATE pinyard::static)

add_subdirectory(cxx)
