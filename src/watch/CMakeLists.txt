pinyard_room(watch areas.cpp delivery.cpp events.cpp hooked_call.cpp hooks.cpp intake.cpp
  janitor.cpp ladder.cpp libc_code.cpp loss_queue.cpp patch.cpp pruner.cpp range_set.cpp state.cpp
  trampoline.cpp userfault.cpp vouch.cpp vouchers.cpp watch.cpp watchers.cpp)
