pinyard_add_test(test_ranges SOURCES index_test.cpp table_test.cpp LIBRARIES rapidcheck)
