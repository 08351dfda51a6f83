pinyard_room(mapped mapped.cpp pool_directory.cpp pool_exporter.cpp)
