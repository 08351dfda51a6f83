pinyard_room(cache core.cpp gpu.cpp handlers.cpp large_pools.cpp limits.cpp mapped_files.cpp
  lock_owners.cpp miss.cpp mlock.cpp request.cpp cache_list.cpp untyped_cache.cpp)
# Reading two fresh words as one vector defeats store forwarding, and costs a miss a third more.
target_compile_options(pinyard_room_cache PRIVATE -fno-tree-slp-vectorize)
