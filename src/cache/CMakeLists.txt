pinyard_room(cache core.cpp exit.cpp gpu.cpp limits.cpp merge.cpp miss.cpp mlock.cpp
  request.cpp roster.cpp untyped_cache.cpp)
