pinyard_add_test(ranges_test OPTIMIZED SOURCES index_test.cpp table_test.cpp LIBRARIES rapidcheck)
pinyard_add_model(Holds.ModelCheck holds.pml)
