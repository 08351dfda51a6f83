pinyard_room(base assignments.cpp buffer.cpp copy.cpp failure.cpp format.cpp log.cpp range.cpp
  result.cpp text.cpp wire.cpp)
