pinyard_add_test(cache_test OPTIMIZED
  SOURCES behaviour_test.cpp lifetime_test.cpp limits_test.cpp mlock_test.cpp pools_test.cpp
          rights_test.cpp threads_test.cpp
  LIBRARIES rapidcheck)

if(TARGET PkgConfig::URING)
  pinyard_add_test(cache_uring_test SOURCES uring_test.cpp uring_threads_test.cpp
    LIBRARIES PkgConfig::URING)
endif()

if(TARGET PkgConfig::FABRIC)
  pinyard_add_test(cache_fabric_test SOURCES fabric_test.cpp LIBRARIES PkgConfig::FABRIC)
endif()

if(TARGET PkgConfig::VERBS AND TARGET PkgConfig::URING)
  pinyard_add_test(cache_guest_test GUEST
    SOURCES mlock_test.cpp uring_test.cpp uring_threads_test.cpp verbs_test.cpp
    LIBRARIES PkgConfig::VERBS PkgConfig::URING)
endif()
