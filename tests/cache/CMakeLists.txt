pinyard_add_test(test_cache
  SOURCES behaviour_test.cpp lifetime_test.cpp limits_test.cpp mlock_test.cpp threads_test.cpp
  LIBRARIES rapidcheck)

if(TARGET PkgConfig::URING)
  target_sources(test_cache PRIVATE uring_test.cpp)
  target_link_libraries(test_cache PRIVATE PkgConfig::URING)
endif()

if(TARGET PkgConfig::FABRIC)
  pinyard_add_test(test_cache_fabric SOURCES fabric_test.cpp LIBRARIES PkgConfig::FABRIC)
endif()

if(TARGET PkgConfig::VERBS AND TARGET PkgConfig::URING)
  pinyard_add_test(test_cache_guest GUEST SOURCES mlock_test.cpp uring_test.cpp verbs_test.cpp
    LIBRARIES PkgConfig::VERBS PkgConfig::URING)
endif()
