pinyard_room(relay relay.cpp relay_proxy.cpp relay_link.cpp)
