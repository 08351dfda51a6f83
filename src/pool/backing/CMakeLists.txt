pinyard_room(pool_backing
  backings.cpp draft_file.cpp huge_pages.cpp numa.cpp space.cpp storage.cpp)
