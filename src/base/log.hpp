// The library's only output. It is off until a level is set.
#pragma once

#include "base/format.hpp"

namespace pinyard::log {

enum class Level { off, error, warning, info, debug };

using Sink = void (*)(Level level, const char* message, void* context);

void set_level(Level level) noexcept;
bool enabled(Level level) noexcept;
// Null restores standard error.
void set_sink(Sink sink, void* context) noexcept;

// Sends a line to the sink whatever the level. The sink is the user's code: hold no lock.
void emit(Level level, std::initializer_list<Part> parts) noexcept;

template <class... Parts>
void write(Level level, const Parts&... parts) noexcept {
  if (enabled(level)) emit(level, {Part{parts}...});
}

}  // namespace pinyard::log
