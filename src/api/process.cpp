#include <pinyard/process.hpp>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "component/checkpoint.hpp"
#include "component/settings_sources.hpp"

namespace pinyard::inline v1 {
namespace {

// Never freed: another thread may be calling it. Each keeps the last one reachable.
struct LogTarget {
  LogCallback callback;
  void* context;
  const LogTarget* previous;
};

constinit std::atomic<const LogTarget*> log_target{nullptr};

void forward_line(log::Level level, const char* message, void* target) {
  static_assert(LogLevel::debug == static_cast<LogLevel>(log::Level::debug));
  const auto& to = *static_cast<const LogTarget*>(target);
  to.callback(static_cast<LogLevel>(level), message, to.context);
}

}  // namespace

std::string_view version() noexcept { return PINYARD_VERSION; }

Result<void> configure(std::string_view text) {
  return guarded([&] { return settings::apply(text); });
}

void set_log_callback(LogCallback callback, void* context) noexcept {
  auto* target = callback ? new (std::nothrow) LogTarget{callback, context, nullptr} : nullptr;
  if (target == nullptr) return log::set_sink(nullptr, nullptr);
  target->previous = log_target.exchange(target);
  log::set_sink(forward_line, target);
}

Result<void> checkpoint(Checkpoint step) {
  return guarded([&] { return component::run_checkpoint(step); });
}

}  // namespace pinyard::inline v1
