pinyard_room(plugin adapters.cpp files.cpp plugins.cpp)
