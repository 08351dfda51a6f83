pinyard_room(component component.cpp device.cpp registry.cpp)
