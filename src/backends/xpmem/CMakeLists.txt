pinyard_room(xpmem attachments.cpp bus_guard.cpp library.cpp xpmem.cpp)
