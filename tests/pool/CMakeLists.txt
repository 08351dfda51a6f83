pinyard_add_test(pool_test SOURCES allocate_test.cpp channel_test.cpp)
