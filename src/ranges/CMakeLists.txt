pinyard_room(ranges arena.cpp eviction.cpp fence.cpp index.cpp lanes.cpp layer.cpp seat.cpp
  store.cpp table.cpp)
