add_executable(print_description print_description.cpp)
add_executable(settings_page settings_page.cpp)
target_link_libraries(print_description PRIVATE pinyard_static)
target_link_libraries(settings_page PRIVATE test_support)

set(page "${PROJECT_SOURCE_DIR}/docs/settings.md")
add_custom_target(update_settings_page COMMAND settings_page write "${page}")
add_test(NAME SettingsPage.MatchesTheDeclarations COMMAND settings_page check "${page}")
set_tests_properties(SettingsPage.MatchesTheDeclarations PROPERTIES LABELS component)

pinyard_add_test(component_test
  SOURCES checkpoint_test.cpp plugin_test.cpp registry_test.cpp settings_test.cpp
          settings_text_test.cpp)
add_dependencies(component_test print_description settings_page)
target_compile_definitions(component_test PRIVATE
  PRINT_DESCRIPTION="$<TARGET_FILE:print_description>"
  PLUGINS="${CMAKE_CURRENT_BINARY_DIR}/plugins/")
if(TARGET PkgConfig::URING)
  target_sources(component_test PRIVATE checkpoint_pins_test.cpp)
  target_link_libraries(component_test PRIVATE PkgConfig::URING)
endif()

function(add_test_plugin name source)
  add_library(plugin_${name} MODULE "${source}")
  target_link_libraries(plugin_${name} PRIVATE pinyard::plugin)
  target_compile_definitions(plugin_${name} PRIVATE FAULT_${name})
  set_target_properties(plugin_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} UNITY_BUILD OFF
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/plugins")
  add_dependencies(component_test plugin_${name})
endfunction()

add_test_plugin(procmem "${PROJECT_SOURCE_DIR}/examples/plugin/procmem.c")
add_test_plugin(doubles doubles_plugin.c)
foreach(fault IN ITEMS newer no_entry incomplete taken_name)
  add_test_plugin(${fault} faulty_plugin.c)
endforeach()
