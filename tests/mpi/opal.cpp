#include "opal.hpp"

#include <opal/runtime/opal.h>

#include <cstdlib>
#include <stdexcept>

#include "base/sanitizers.hpp"

// Open MPI is never finalized here, and keeps what it allocates on starting.
extern "C" [[gnu::weak]] void __lsan_disable();
extern "C" [[gnu::weak]] void __lsan_enable();

namespace pinyard::test {

void set_mca(const std::string& parameter, const std::string& value) {
  ::setenv(("OMPI_MCA_" + parameter).c_str(), value.c_str(), 1);
}

void open_framework(mca_base_framework_t& framework) {
  set_mca("opal_mca_base_component_path", PLUGINS ":SYSTEM_DEFAULT");
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);   // one of them looks for X displays
  if (under_sanitizer) set_mca("memory", "^patcher");  // it would patch the sanitizer's own code
  if (__lsan_disable != nullptr) __lsan_disable();
  const bool opened = opal_init(nullptr, nullptr) == OPAL_SUCCESS &&
                      mca_base_framework_open(&framework, MCA_BASE_OPEN_DEFAULT) == OPAL_SUCCESS;
  if (__lsan_enable != nullptr) __lsan_enable();
  if (!opened) throw std::runtime_error{"Open MPI did not start"};
}

}  // namespace pinyard::test
