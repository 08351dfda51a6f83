pinyard_room(copying chunks.cpp copy.cpp)
