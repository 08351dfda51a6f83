enable_language(CXX)
add_executable(cxx_user user.cpp)
target_link_libraries(cxx_user PRIVATE pinyard::pinyard)
