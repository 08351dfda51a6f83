pinyard_room(relay relay.cpp relay_helper.cpp relay_link.cpp)
