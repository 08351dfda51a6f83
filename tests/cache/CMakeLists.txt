pinyard_add_test(cache_test OPTIMIZED
  SOURCES behaviour_test.cpp lifetime_test.cpp limits_test.cpp mlock_test.cpp threads_test.cpp
  LIBRARIES rapidcheck)

if(TARGET PkgConfig::URING)
  target_sources(cache_test PRIVATE uring_test.cpp)
  target_link_libraries(cache_test PRIVATE PkgConfig::URING)
endif()

if(TARGET PkgConfig::FABRIC)
  pinyard_add_test(cache_fabric_test SOURCES fabric_test.cpp LIBRARIES PkgConfig::FABRIC)
endif()

if(TARGET PkgConfig::VERBS AND TARGET PkgConfig::URING)
  pinyard_add_test(cache_guest_test GUEST SOURCES mlock_test.cpp uring_test.cpp verbs_test.cpp
    LIBRARIES PkgConfig::VERBS PkgConfig::URING)
endif()
