pinyard_room(watch
  delivery.cpp events.cpp janitor.cpp libc_code.cpp loss_queue.cpp range_set.cpp state.cpp vouch.cpp
  vouchers.cpp watch.cpp)
