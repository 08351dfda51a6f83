#include <pinyard/process.hpp>

#include "api/log_callback.hpp"
#include "base/failure.hpp"
#include "checkpoints/checkpoint.hpp"
#include "plugin/plugins.hpp"
#include "settings/process.hpp"
#include "settings/sources.hpp"

namespace pinyard {

std::string_view version() noexcept { return PINYARD_VERSION; }

Result<void> configure(std::string_view text) {
  return guarded([&]() -> Result<void> {
    settings::reading();  // here a shortage is an Error; in value() it would be fatal
    const settings::Value* path_before = &settings::plugin_path.value();
    PINYARD_TRY(settings::apply(text));
    if (&settings::plugin_path.value() == path_before) return {};
    const auto& refusals = plugin::plugins().refusals;
    if (!refusals.empty()) return fail(Errc::unsupported, refusals.front());
    return {};
  });
}

void set_log_callback(LogCallback callback, void* context) noexcept {
  static_assert(static_cast<LogLevel>(log::Level::error) == LogLevel::error &&
                static_cast<LogLevel>(log::Level::debug) == LogLevel::debug);
  api::route_log(callback, context);
}

Result<void> checkpoint(Checkpoint step) {
  return guarded([&] { return checkpoints::run_checkpoint(step); });
}

}  // namespace pinyard
