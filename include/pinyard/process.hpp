// What concerns the whole process. Any thread may call these.
#pragma once

#include <string>
#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard {

// The library's version, such as "1.2.0".
PINYARD_EXPORT std::string_view version() noexcept;

// Sets "xpmem.log_align=23", or several settings with commas or line ends between them, in at most
// 64 KiB. It beats the environment and the file, and applies to what is made afterwards.
// invalid: a bad value or an unknown key; nothing has changed.
// unsupported: the settings are in force, but a plug-in of the new plugin_path was refused.
PINYARD_EXPORT Result<void> configure(std::string_view settings);

// JSON: components with their versions and priorities, why one is off, and settings with their
// sources. It starts no thread and patches nothing. Empty if memory runs out.
PINYARD_EXPORT std::string describe();

enum class LogLevel { error = 1, warning, info, debug };

// It may be called on any thread, the library's own included, and must not call pinyard.
using LogCallback = void (*)(LogLevel level, const char* message, void* context);

// Sends the lines that the setting log.level lets through to `callback`. Null restores standard
// error. A line that another thread is writing may still reach the callback that was replaced.
PINYARD_EXPORT void set_log_callback(LogCallback callback, void* context = nullptr) noexcept;

enum class Checkpoint {
  prepare,  // drop idle registrations, attachments and imports, and stop the library's threads
  resume,   // after prepare: carry on as the same process
  restart,  // after prepare: carry on under a new identity; old addresses and handles are stale
};

// prepare is busy while anything is held, and unsupported while a component that is not
// checkpoint-ready is in use; it then changes nothing. invalid: a step out of order.
PINYARD_EXPORT Result<void> checkpoint(Checkpoint step);

}  // namespace pinyard
