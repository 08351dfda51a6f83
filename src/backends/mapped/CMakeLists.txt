pinyard_room(mapped mapped.cpp)
