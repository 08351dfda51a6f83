file(GLOB sources CONFIGURE_DEPENDS *.cpp plugin/*.cpp)
pinyard_room(component ${sources})
