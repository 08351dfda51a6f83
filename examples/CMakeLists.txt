add_custom_target(examples)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt" "")
pinyard_add_existing(TRUE ${folders})
