pinyard_room(watch admission.cpp areas.cpp delivery.cpp events.cpp fallback.cpp hook_trial.cpp
  hooked_call.cpp hooks.cpp janitor.cpp libc_code.cpp loss_queue.cpp owned_ranges.cpp owner.cpp
  patch.cpp pin_trial.cpp pruner.cpp range_set.cpp state.cpp stubs.cpp trampoline.cpp userfault.cpp
  watch.cpp watchers.cpp arch/aarch64.cpp arch/other.cpp arch/x86_64.cpp)
target_compile_options(pinyard_room_watch PRIVATE -fno-tree-slp-vectorize)  # as in cache/
