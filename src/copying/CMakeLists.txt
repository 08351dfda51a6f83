pinyard_room(copying copy.cpp mapped_copy.cpp)
