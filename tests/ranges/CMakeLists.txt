pinyard_add_test(ranges_test SOURCES index_test.cpp table_test.cpp LIBRARIES rapidcheck)

find_program(SPIN spin)
if(NOT PINYARD_SANITIZE)
  add_test(NAME Holds.ModelCheck WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMAND ./check-model holds.pml)
  set_tests_properties(Holds.ModelCheck PROPERTIES LABELS ranges DISABLED $<NOT:$<BOOL:${SPIN}>>)
endif()
