if(NOT TARGET pinyard_heap OR NOT TARGET pinyard_command)
  add_test(NAME heap_tests COMMAND echo "skipped: no shared heap is built, as under a sanitizer")
  set_tests_properties(heap_tests PROPERTIES LABELS heap SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# It starts itself again under `pinyard run`.
set(heap "${PROJECT_SOURCE_DIR}/integrations/heap")
pinyard_add_test(heap_test SOURCES guest.cpp calls_test.cpp fork_test.cpp malloc_test.cpp
  peers_test.cpp process_test.cpp programs_test.cpp runs_test.cpp "${heap}/runs.cpp"
  LIBRARIES ${CMAKE_DL_LIBS})
target_include_directories(heap_test PRIVATE "${heap}")
target_compile_options(heap_test PRIVATE -fno-builtin -fsized-deallocation)
target_compile_definitions(heap_test PRIVATE COMMAND="$<TARGET_FILE:pinyard_command>"
  PROGRAMS="${CMAKE_CURRENT_SOURCE_DIR}/programs" COMPILER="${CMAKE_CXX_COMPILER}"
  EXTENSION="$<TARGET_FILE:heap_extension>")
add_dependencies(heap_test pinyard_heap pinyard_command heap_extension)
if(TARGET PkgConfig::URING)
  target_sources(heap_test PRIVATE pins_test.cpp)
  target_link_libraries(heap_test PRIVATE PkgConfig::URING)
endif()

add_library(heap_extension MODULE programs/extension.cpp)
