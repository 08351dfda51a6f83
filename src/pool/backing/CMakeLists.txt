pinyard_room(pool_backing
  backings.cpp draft_file.cpp huge_pages.cpp numa.cpp path_claim.cpp space.cpp storage.cpp)
