pinyard_add_benchmark(bench_pool SOURCES channel.cpp pinyard.cpp pressure.cpp LIBRARIES pinyard::pinyard)
pinyard_add_benchmark(bench_pool_socket SOURCES socket.cpp)

find_package(Boost QUIET CONFIG)
if(Boost_FOUND)
  pinyard_add_benchmark(bench_pool_boost SOURCES boost.cpp LIBRARIES Boost::headers)
endif()

find_package(mimalloc QUIET CONFIG)
if(mimalloc_FOUND)
  pinyard_add_benchmark(bench_pool_mimalloc SOURCES mimalloc.cpp LIBRARIES mimalloc)
endif()

find_package(iceoryx_posh QUIET CONFIG)
if(iceoryx_posh_FOUND)
  pinyard_add_benchmark(bench_pool_iceoryx SOURCES iceoryx.cpp LIBRARIES iceoryx_posh::iceoryx_posh)
endif()
