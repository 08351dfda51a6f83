# pinyard_room(NAME SOURCE...) compiles one folder of src/, as the target pinyard_room_NAME, once
# for both the shared and the static library.
function(pinyard_room name)
  set(room pinyard_room_${name})
  add_library(${room} OBJECT ${ARGN})
  target_include_directories(${room} PRIVATE "${PROJECT_SOURCE_DIR}/include"
                                             "${PROJECT_SOURCE_DIR}/src")
  target_compile_definitions(${room} PRIVATE PINYARD_VERSION="${PROJECT_VERSION}")
  target_compile_options(${room} PRIVATE -fno-semantic-interposition)
  # These parse nothing, and the counters would run inside libc's patched calls.
  if(PINYARD_FUZZ AND NOT name MATCHES "^(watch|ranges|cache|cuda)$")
    target_compile_options(${room} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  set_target_properties(${room} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  if(NOT DEFINED CMAKE_UNITY_BUILD)  # the slow paths' speed relies on inlining across files
    set_target_properties(${room} PROPERTIES UNITY_BUILD ON)
  endif()
  target_sources(pinyard PRIVATE $<TARGET_OBJECTS:${room}>)
  target_sources(pinyard_static PRIVATE $<TARGET_OBJECTS:${room}>)
endfunction()
