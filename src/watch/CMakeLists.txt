pinyard_room(watch areas.cpp delivery.cpp events.cpp hooked_call.cpp hooks.cpp admission.cpp
  janitor.cpp fallback.cpp libc_code.cpp loss_queue.cpp patch.cpp pruner.cpp range_set.cpp state.cpp
  trampoline.cpp userfault.cpp owner.cpp owned_ranges.cpp watch.cpp watchers.cpp)
