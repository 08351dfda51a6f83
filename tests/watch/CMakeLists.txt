pinyard_add_test(watch_test SOURCES range_set_test.cpp seam_test.cpp)
