pinyard_room(ranges arena.cpp eviction.cpp fence.cpp futex_mutex.cpp index.cpp hazards.cpp layer.cpp thread_index.cpp
  store.cpp table.cpp)
# Reading two fresh words as one vector defeats store forwarding, and costs a miss a third more.
target_compile_options(pinyard_room_ranges PRIVATE -fno-tree-slp-vectorize)
