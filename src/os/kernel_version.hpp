#pragma once

#include <sys/utsname.h>

#include <cstring>

namespace pinyard::os {

// For behaviour that no call reports. A vendor's older kernel may behave as a newer one.
inline bool kernel_is_at_least(const char* version) noexcept {
  utsname system{};
  return ::uname(&system) == 0 && ::strverscmp(system.release, version) >= 0;
}

}  // namespace pinyard::os
