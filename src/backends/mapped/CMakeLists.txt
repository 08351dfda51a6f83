pinyard_room(mapped mapped.cpp pool_directory.cpp)
