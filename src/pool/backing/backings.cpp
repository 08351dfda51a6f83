#include "pool/backing/backings.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "component/registry.hpp"
#include "os/mapping.hpp"
#include "pool/backing/draft_file.hpp"
#include "pool/backing/huge_pages.hpp"

namespace pinyard::pool {
namespace {

class BuiltInBacking : public component::Backing {
 protected:
  explicit BuiltInBacking(std::string_view name) noexcept
      : Backing{{.name = name, .priority = 50, .checkpoint_ready = true}} {}
};

class PrivateBacking final : public BuiltInBacking {
 public:
  PrivateBacking() noexcept : BuiltInBacking{"private"} {}

  bool serves(const PoolOptions& options) const override {
    return options.memory == Memory::host && options.path.empty() && !options.shared;
  }
  Result<os::Descriptor> make_file(const PoolOptions&, std::size_t) override {
    return os::Descriptor{};
  }
};

class MemfdBacking final : public BuiltInBacking {
 public:
  MemfdBacking() noexcept : BuiltInBacking{"memfd"} {}

  Result<void> query() override {
    PINYARD_TRY(os::sealed_memfd("pinyard-probe", 0));
    return {};
  }
  bool serves(const PoolOptions& options) const override {
    return options.memory == Memory::host && options.path.empty() && options.shared;
  }
  Result<os::Descriptor> make_file(const PoolOptions& options, std::size_t size) override {
    const bool huge = options.page_size > os::page_size();
    return os::sealed_memfd("pinyard-pool", size,
                            huge ? MFD_HUGETLB | huge_page_flags(options.page_size) : 0);
  }
};

class FileBacking final : public BuiltInBacking {
 public:
  FileBacking() noexcept : BuiltInBacking{"file"} {}

  bool serves(const PoolOptions& options) const override {
    return options.memory == Memory::host && !options.path.empty();
  }
  Result<os::Descriptor> make_file(const PoolOptions& options, std::size_t size) override {
    auto file = create_draft(options.path);
    PINYARD_TRY(file);
    write_in_place(file->get());
    if (auto sized = os::resize_file(file->get(), size); !sized) {
      const DraftFile abandoned{file->get(), options.path};
      return with_context(sized.error(), Quoted{options.path});
    }
    return file;
  }

 private:
  // On a file system that copies on write, reserved space would not cover a second write.
  static void write_in_place(int file) noexcept {
    int flags = 0;
    if (::ioctl(file, FS_IOC_GETFLAGS, &flags) != 0) return;
    flags |= FS_NOCOW_FL;
    ::ioctl(file, FS_IOC_SETFLAGS, &flags);
  }
};

class WindowBacking final : public BuiltInBacking {
 public:
  WindowBacking() noexcept : BuiltInBacking{"window"} {}

  bool serves(const PoolOptions& options) const override { return options.memory == Memory::mmio; }
  Result<os::Descriptor> make_file(const PoolOptions& options, std::size_t) override {
    if (!options.path.empty()) return os::open_file(options.path, O_RDWR | O_NONBLOCK);
    return Error::literal(Errc::invalid,
                          "an mmio pool needs a path, such as a PCI device's resource2 in /sys; "
                          "for a window that is mapped already, use Pool::over");
  }
};

template <class Kind>
component::Backing& only_backing() {
  return immortal<Kind>();
}

}  // namespace

component::Backing& private_backing() { return only_backing<PrivateBacking>(); }
component::Backing& memfd_backing() { return only_backing<MemfdBacking>(); }
component::Backing& file_backing() { return only_backing<FileBacking>(); }
component::Backing& window_backing() { return only_backing<WindowBacking>(); }

Result<component::Use<component::Backing>> choose_backing(const PoolOptions& options) {
  using Opened = component::Use<component::Backing>;
  Result<Opened> chosen =
      fail(Errc::unsupported, "no backing serves ", to_string(options.memory), " memory");
  for (component::Backing* backing : component::all<component::Backing>()) {
    if (!chosen && backing->serves(options)) chosen = Opened::open(*backing);
  }
  return chosen;
}

}  // namespace pinyard::pool
