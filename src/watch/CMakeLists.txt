file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pinyard_room(watch ${sources})
