add_executable(share share.cpp)
target_link_libraries(share PRIVATE pinyard::pinyard)
add_dependencies(examples share)
