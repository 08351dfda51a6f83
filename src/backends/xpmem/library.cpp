#include "backends/xpmem/library.hpp"

#include <atomic>
#include <memory>
#include <string>

#include "base/failure.hpp"
#include "os/library.hpp"
#include "settings/share.hpp"

namespace pinyard::backends::xpmem {

Result<const Library*> Library::load() {
  static constinit std::atomic<const Library*> loaded{nullptr};
  const Library* earlier = loaded.load();
  if (earlier != nullptr) return earlier;

  const auto file = os::Library::open(std::string{settings::xpmem_library.get()}.c_str());
  if (!file) return with_context(file.error(), "install XPMEM, or set xpmem.library");
  auto library = std::make_unique<Library>();
  PINYARD_TRY(file->bind(library->version, "xpmem_version"));
  PINYARD_TRY(file->bind(library->make, "xpmem_make"));
  PINYARD_TRY(file->bind(library->remove, "xpmem_remove"));
  PINYARD_TRY(file->bind(library->get, "xpmem_get"));
  PINYARD_TRY(file->bind(library->release, "xpmem_release"));
  PINYARD_TRY(file->bind(library->attach, "xpmem_attach"));
  PINYARD_TRY(file->bind(library->detach, "xpmem_detach"));
  if (!loaded.compare_exchange_strong(earlier, library.get())) return earlier;
  return library.release();
}

}  // namespace pinyard::backends::xpmem
