#include "os/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/failure.hpp"

namespace pinyard::os {

Result<Library> Library::open(const char* name) noexcept {
  const ForeignCall call;
  void* handle = ::dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == nullptr) return fail(Errc::unsupported, "cannot load ", ::dlerror());
  return Library{handle};
}

void* Library::find(const char* symbol) const noexcept { return ::dlsym(handle_, symbol); }

Error Library::missing(const char* symbol) const noexcept {
  const link_map* map = nullptr;
  const bool named = ::dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0;
  return fail(Errc::unsupported, Quoted{named ? map->l_name : ""}, " lacks the symbol ", symbol);
}

}  // namespace pinyard::os
