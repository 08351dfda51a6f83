pinyard_room(cma cma.cpp)
