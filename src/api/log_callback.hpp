// Handing log lines to a callback of the C or the C++ interface.
#pragma once

#include <atomic>
#include <new>

#include "base/log.hpp"

namespace pinyard::api {

// `Level` counts as log::Level does.
template <class Level>
void route_log(void (*callback)(Level, const char*, void*), void* context) noexcept {
  // Never freed: another thread may be calling it. Each keeps the last one reachable.
  struct Target {
    decltype(callback) function;
    void* argument;
    const Target* previous;
  };
  static constinit std::atomic<const Target*> newest{nullptr};

  auto* target = callback ? new (std::nothrow) Target{callback, context, nullptr} : nullptr;
  if (target == nullptr) return log::set_sink(nullptr, nullptr);
  target->previous = newest.exchange(target);
  log::set_sink(
      [](log::Level level, const char* message, void* to) {
        const auto& self = *static_cast<const Target*>(to);
        self.function(static_cast<Level>(level), message, self.argument);
      },
      target);
}

}  // namespace pinyard::api
