file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pinyard_room(share ${sources})
