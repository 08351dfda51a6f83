pinyard_room(os descriptor.cpp fork.cpp fork_exclusion.cpp futex.cpp identity.cpp library.cpp mapping.cpp
  membarrier.cpp pages.cpp socket.cpp thread.cpp unshared_descriptor.cpp)
