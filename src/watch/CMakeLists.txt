pinyard_room(watch
  events/areas.cpp events/events.cpp events/libc_mappings.cpp events/pin_trial.cpp
  events/range_set.cpp
  hooks/hooks.cpp hooks/libc_code.cpp hooks/patch.cpp
  hooks/arch/aarch64.cpp hooks/arch/other.cpp hooks/arch/x86_64.cpp
  userfaultfd/userfault.cpp
  admission.cpp delivery.cpp fallback.cpp hooked_call.cpp owned_ranges.cpp pruner.cpp
  sealed_files.cpp state.cpp vouch.cpp watch.cpp)
target_compile_options(pinyard_room_watch PRIVATE -fno-tree-slp-vectorize)  # as in cache/
