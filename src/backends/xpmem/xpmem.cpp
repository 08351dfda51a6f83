// XPMEM: a kernel module that maps any range of another process. The owner makes one segment of
// its whole address space, and borrowers attach the parts they need.
#include <sys/auxv.h>

#include <cstring>

#include "backends/mechanisms.hpp"
#include "backends/xpmem/attachments.hpp"
#include "backends/xpmem/bus_guard.hpp"
#include "base/lifetime.hpp"
#include "copying/chunks.hpp"
#include "os/mapping.hpp"

namespace pinyard::backends::xpmem {
namespace {

using component::RemoteBuffer;

struct MechanismData {
  Id segment = -1;
  std::uint64_t highest_address = 0;
};

Error device_failure(int number, const char* call) noexcept {
  return fail_native(Errc::unsupported, number, call, " failed: ", errno_text(number),
                     "; load the xpmem module and give /dev/xpmem mode 666");
}

// The kernel puts the program's name at the top of the stack, which is the top of what a process
// normally maps. Rounding an attachment past that could pass the end of the segment.
std::uintptr_t top_of_stack() noexcept {
  return align_up(::getauxval(AT_EXECFN) + 1, os::page_size());
}

class XpmemExporter final : public component::Exporter {
 public:
  explicit XpmemExporter(const Library& library) noexcept : library_{library} {}
  ~XpmemExporter() override { remove_segment(); }

  Wire address_data() const noexcept override {
    return std::as_bytes(std::span{&address_data_, 1});
  }
  bool carries(Buffer buffer) const noexcept override { return buffer.memory() == Memory::host; }

  Result<void> restart() override {
    constexpr std::uintptr_t same_user_only = 0600;
    const os::StandardFdsReserved reserved;
    remove_segment();
    address_data_.highest_address = top_of_stack();
    address_data_.segment = library_.make(nullptr, whole_address_space, by_file_mode,
                                          reinterpret_cast<void*>(same_user_only));
    if (address_data_.segment == -1) return device_failure(errno, "xpmem_make");
    return {};
  }

 private:
  void remove_segment() noexcept {
    if (address_data_.segment != -1) library_.remove(std::exchange(address_data_.segment, -1));
  }

  const Library& library_;
  MechanismData address_data_;
};

class XpmemLink final : public component::Link {
 public:
  XpmemLink(const component::Remote& owner, std::shared_ptr<const Permit> permit,
            std::uintptr_t highest_address)
      : owner_{owner}, attachments_{std::move(permit), highest_address} {}

  Result<component::Alias> map(const RemoteBuffer& exported, Access, const MapOptions&) override {
    const std::uintptr_t address = exported.buffer.address();
    auto held =
        attachments_.cover(Range::of(address, std::max<std::size_t>(exported.buffer.size(), 1)));
    PINYARD_TRY(held);
    return component::Alias{.address = reinterpret_cast<std::uintptr_t>((*held)->locate(address)),
                            .hold = std::move(*held).untyped().into_handle()};
  }
  // A hole would raise SIGBUS under the View, so each page is tried first.
  Result<component::Alias> map_range(const RemoteBuffer&, Range range, Access) override {
    const Range pages =
        Range::of(range.begin, std::max<std::size_t>(range.size(), 1)).rounded_out(os::page_size());
    auto held = attachments_.cover(pages);
    PINYARD_TRY(held);
    const Range attached = Range::of((*held)->locate(pages.begin), pages.size());
    for (std::uintptr_t page = pages.begin; page < pages.end; page += os::page_size()) {
      if (std::byte seen{}; !copy_guarded(&seen, (*held)->locate(page), 1, 1, attached)) {
        return fail_native(Errc::invalid, EFAULT, "the owner's page at ", Hex{page},
                           " is unmapped or protected");
      }
    }
    return component::Alias{
        .address = reinterpret_cast<std::uintptr_t>((*held)->locate(range.begin)),
        .hold = std::move(*held).untyped().into_handle()};
  }
  void unmap(void* hold) noexcept override { ranges::Hold::from_handle(hold); }

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return transfer(exported.buffer.address() + offset, to, false);
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return transfer(exported.buffer.address() + offset, from, true);
  }

  void owner_gone() noexcept override { attachments_.retire(); }
  void drop_idle() noexcept override { attachments_.drop_idle(); }

 private:
  Result<void> transfer(std::uintptr_t address, Buffer local, bool writes) {
    const std::size_t total = local.size();
    const auto held = attachments_.cover(Range::of(address, total));
    PINYARD_TRY(held);
    std::byte* there = (*held)->locate(address);
    auto* here = reinterpret_cast<std::byte*>(local.address());
    const auto try_copy = [&](std::size_t at, std::size_t size) {
      return copy_guarded((writes ? there : here) + at, (writes ? here : there) + at, size, total,
                          Range::of(there, total).rounded_out(os::page_size()));
    };

    const auto step = [&](std::size_t done, std::size_t size) -> Result<void> {
      if (try_copy(done, size)) [[likely]] {
        return {};
      }
      // memcpy goes in any order, so find the first missing page by copying one at a time.
      for (const std::size_t end = done + size; done < end;) {
        const std::size_t next =
            std::min(end, align_up(address + done + 1, os::page_size()) - address);
        if (!try_copy(done, next - done)) return copying::hole_after(done, total);
        done = next;
      }
      return {};
    };
    return copying::in_chunks(owner_, total, settings::copy_chunk_size.get(), step);
  }

  const component::Remote& owner_;
  Attachments attachments_;
};

class XpmemMechanism final : public component::Mechanism {
 public:
  XpmemMechanism() noexcept
      : Mechanism{{.name = "xpmem", .priority = 70, .checkpoint_ready = true}} {}

  Result<void> query() override {
    const auto library = Library::load();
    PINYARD_TRY(library);
    if ((*library)->version() == -1) return device_failure(errno, "xpmem_version");
    return {};
  }

  Result<std::unique_ptr<component::Exporter>> make_exporter(component::Subscribers&) override {
    const auto library = Library::load();
    PINYARD_TRY(library);
    auto exporter = std::make_unique<XpmemExporter>(**library);
    PINYARD_TRY(exporter->restart());
    return exporter;
  }

  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner, Wire bytes) override {
    MechanismData address_data;
    if (bytes.size() != sizeof address_data) {
      return Error::literal(Errc::corrupt, "the address names no XPMEM segment");
    }
    std::memcpy(&address_data, bytes.data(), sizeof address_data);
    const auto library = Library::load();
    PINYARD_TRY(library);
    auto permit = Permit::get(**library, address_data.segment);
    PINYARD_TRY(permit);
    PINYARD_TRY(install_bus_guard());
    return std::make_unique<XpmemLink>(owner, std::move(*permit), address_data.highest_address);
  }
};

}  // namespace
}  // namespace pinyard::backends::xpmem

namespace pinyard::backends {

component::Mechanism& xpmem_mechanism() noexcept { return immortal<xpmem::XpmemMechanism>(); }

}  // namespace pinyard::backends
