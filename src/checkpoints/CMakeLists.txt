pinyard_room(checkpoints checkpoint.cpp)
