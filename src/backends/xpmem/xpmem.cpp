// XPMEM: a kernel module that maps any range of another process. The owner makes a segment of the
// pages of each export, and borrowers attach the parts they need. Any process of the user may
// attach a segment, so each ends with its export.
#include <sys/auxv.h>

#include <cstring>
#include <map>

#include "backends/mechanisms.hpp"
#include "backends/xpmem/attachments.hpp"
#include "backends/xpmem/bus_guard.hpp"
#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "copying/mapped_copy.hpp"
#include "os/mapping.hpp"
#include "settings/share.hpp"

namespace pinyard::backends::xpmem {
namespace {

using component::Direction;
using component::RemoteBuffer;

Error device_failure(int number, const char* call) noexcept {
  return fail_native(Errc::unsupported, number, call, " failed: ", errno_text(number),
                     "; load the xpmem module and give /dev/xpmem mode 666");
}

// The kernel puts the program's name at the top of the stack, which is the top of what a process
// normally maps. Rounding an attachment past that could pass the end of the segment.
std::uintptr_t top_of_stack() noexcept {
  return align_up(::getauxval(AT_EXECFN) + 1, os::page_size());
}

Result<Id> make_segment(const Library& library, std::uintptr_t address, std::size_t size,
                        std::uintptr_t mode) noexcept {
  const os::StandardFdsReserved reserved;
  const Id id = library.make(reinterpret_cast<void*>(address), size, by_file_mode,
                             reinterpret_cast<void*>(mode));
  if (id == -1) return device_failure(errno, "xpmem_make");
  return id;
}

class XpmemExporter final : public component::Exporter {
 public:
  explicit XpmemExporter(const Library& library) noexcept : library_{library} {}

  bool carries(Buffer buffer) const noexcept override { return buffer.memory() == Memory::host; }

  Result<std::unique_ptr<component::Offer>> offer(Buffer buffer, Access,
                                                  const ShareOptions&) override {
    constexpr std::uintptr_t same_user_only = 0600;  // attaching needs both rights
    auto offer = std::make_unique<SegmentOffer>(*this);
    if (buffer.size() == 0) return offer;
    const bool all = component::is_all_memory(buffer);
    const Range pages =
        all ? Range{0, top_of_stack()} : Range::of(buffer).rounded_out(os::page_size());

    const Lock lock{mutex_};
    Id& kept = segments_.emplace(offer.get(), -1).first->second;
    const auto id = make_segment(library_, pages.begin, all ? whole_address_space : pages.size(),
                                 same_user_only);
    PINYARD_TRY(id);
    kept = *id;
    offer->segment = {*id, pages};
    return offer;
  }

  // A restored process may be given the old numbers again, so the Offers must forget them.
  void restart() noexcept override {
    const Lock lock{mutex_};
    for (const auto& [offer, id] : segments_) library_.remove(id);
    segments_.clear();
  }

 private:
  struct SegmentOffer final : component::Offer {
    explicit SegmentOffer(XpmemExporter& of) noexcept : exporter{of} {}
    ~SegmentOffer() override { exporter.remove(this); }
    Wire payload() const noexcept override { return std::as_bytes(std::span{&segment, 1}); }

    XpmemExporter& exporter;
    Segment segment;
  };

  void remove(const SegmentOffer* offer) noexcept {
    const CancelDeferred deferred;
    const Lock lock{mutex_};
    const auto found = segments_.extract(offer);
    if (found && found.mapped() != -1) library_.remove(found.mapped());
  }

  const Library& library_;
  Mutex mutex_;
  std::map<const SegmentOffer*, Id> segments_ PINYARD_GUARDED_BY(mutex_);
};

// The segments that this process has opened, of all its peers. An export's slot stands in for an
// address, so the next export in that slot displaces an ended one.
struct OpenSegments {
  struct Entry {
    std::uint64_t serial;
    Attachments attachments;
  };
  ranges::Table<Entry> table;
  std::atomic<ranges::Space> last_space{0};
};

constinit os::PerProcess<OpenSegments> open_segments;

class XpmemLink final : public component::Link {
 public:
  XpmemLink(const Library& library, const component::Remote& owner)
      : library_{library},
        owner_{owner},
        table_{open_segments->table},
        space_{++open_segments->last_space} {}
  ~XpmemLink() override { table_.retire(space_); }

  Result<component::Alias> map(const RemoteBuffer& exported, Access access,
                               const MapOptions&) override {
    if (exported.buffer.size() == 0) return component::Alias{};
    auto held = cover(exported, Range::of(exported.buffer), allows(access, Access::remote_write));
    PINYARD_TRY(held);
    return alias_of(exported.buffer.address(), *std::move(held));
  }
  // A hole would raise SIGBUS under the View, so each page is tried first.
  Result<component::Alias> map_range(const RemoteBuffer& exported, Range range,
                                     Access access) override {
    const Range pages =
        Range::of(range.begin, std::max<std::size_t>(range.size(), 1)).rounded_out(os::page_size());
    auto held = cover(exported, pages, allows(access, Access::remote_write));
    PINYARD_TRY(held);
    for (std::uintptr_t page = pages.begin; page < pages.end; page += os::page_size()) {
      const std::byte* here = (*held)->locate(page);
      std::byte seen{};
      if (!run_guarded(Range::of(here, 1),
                       [&] { seen = *static_cast<const volatile std::byte*>(here); })) {
        return fail_native(Errc::invalid, EFAULT, "the owner's page at ", Hex{page},
                           " is unmapped or protected");
      }
    }
    return alias_of(range.begin, *std::move(held));
  }
  void unmap(void* hold) noexcept override { ranges::Hold::from_handle(hold); }

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return copy_range(Direction::read, exported, offset, to);
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return copy_range(Direction::write, exported, offset, from);
  }
  // Row by row where the rows may lie far apart, and to find a hole.
  Result<void> copy_list(Direction direction, const RemoteBuffer& exported,
                         const component::List& list) override {
    if (!component::is_all_memory(exported.buffer)) {
      if (const auto attached = attach(exported, list.hull)) {
        Result<void> result;
        if (run_guarded(attached->pages,
                        [&] { result = copying::copy_list(direction, attached->mapped, list); })) {
          return result;
        }
      }
    }
    return Link::copy_list(direction, exported, list);
  }

  void forget_all() noexcept override { table_.retire(space_); }
  void drop_idle() noexcept override { (void)table_.evict_all(space_); }

 private:
  struct Attached {
    Attachments::Held held;
    copying::MappedExport mapped;
    Range pages;  // here
  };

  static component::Alias alias_of(std::uintptr_t address, Attachments::Held held) noexcept {
    return {.address = reinterpret_cast<std::uintptr_t>(held->locate(address)),
            .hold = std::move(held).untyped().into_handle()};
  }

  Result<Attachments::Held> cover(const RemoteBuffer& exported, Range remote, bool writable) {
    const Range place = Range::of(std::uintptr_t{exported.id.slot} * 4096, 4096);
    auto segment = table_.find(space_, place);
    if (!segment || segment->serial != exported.id.serial) [[unlikely]] {
      auto permit = get_permit(exported);
      PINYARD_TRY(permit);
      segment = table_.insert(space_, place, {exported.id.serial, Attachments{*std::move(permit)}});
      if (!owner_.alive()) table_.retire(space_);  // forget_all() may have come before the insert
      table_.trim({settings::xpmem_max_attachments.get(), SIZE_MAX});
    }
    return segment->attachments.cover(remote, writable);
  }

  [[gnu::cold]] Result<std::shared_ptr<const Permit>> get_permit(
      const RemoteBuffer& exported) const {
    Segment segment;
    if (exported.payload.size() != sizeof segment) {
      return Error::literal(Errc::corrupt, "the handle names no XPMEM segment");
    }
    std::memcpy(&segment, exported.payload.data(), sizeof segment);
    return Permit::get(library_, segment);
  }

  Result<Attached> attach(const RemoteBuffer& exported, Range offsets) {
    const std::uintptr_t address = exported.buffer.address() + offsets.begin;
    auto held = cover(exported, Range::of(address, offsets.size()), true);
    PINYARD_TRY(held);
    const Range here = Range::of((*held)->locate(address), offsets.size());
    return Attached{*std::move(held),
                    {owner_, exported.id, here.begin - offsets.begin},
                    here.rounded_out(os::page_size())};
  }

  Result<void> copy_range(Direction direction, const RemoteBuffer& exported, std::size_t offset,
                          Buffer local) {
    const auto attached = attach(exported, Range::of(offset, local.size()));
    PINYARD_TRY(attached);
    Result<void> result;
    const auto try_copy = [&](std::size_t at, std::size_t size) {
      const Buffer part{Memory::host, local.address() + at, size};
      return run_guarded(attached->pages, [&] {
        result = copying::copy_range(direction, attached->mapped, offset + at, part);
      });
    };
    if (try_copy(0, local.size())) [[likely]] {
      return result;
    }
    // memcpy goes in any order, so find the first missing page by copying one at a time.
    const std::uintptr_t address = attached->mapped.origin + offset;
    for (std::size_t done = 0; done < local.size() && result;) {
      const std::size_t next =
          std::min(local.size(), align_up(address + done + 1, os::page_size()) - address);
      if (!try_copy(done, next - done)) return copying::hole_after(done, local.size());
      done = next;
    }
    return result;
  }

  const Library& library_;
  const component::Remote& owner_;
  ranges::Table<OpenSegments::Entry>& table_;
  const ranges::Space space_;
};

class XpmemMechanism final : public component::Mechanism {
 public:
  XpmemMechanism() noexcept
      : Mechanism{{.name = "xpmem", .priority = 70, .checkpoint_ready = true},
                  {.writes = component::Writes::fenced}} {}

  Result<void> query() override {
    const auto library = Library::load();
    PINYARD_TRY(library);
    if ((*library)->version() == -1) return device_failure(errno, "xpmem_version");
    return {};
  }

  Result<std::unique_ptr<component::Exporter>> make_exporter(component::Subscribers&) override {
    const auto library = Library::load();
    PINYARD_TRY(library);
    // A trial, of a page that holds nothing.
    const auto page = os::Mapping::create({.size = 1, .protection = PROT_NONE});
    PINYARD_TRY(page);
    const auto trial = make_segment(**library, page->range().begin, page->size(), 0);
    PINYARD_TRY(trial);
    (*library)->remove(*trial);
    return std::make_unique<XpmemExporter>(**library);
  }

  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner) override {
    const auto library = Library::load();
    PINYARD_TRY(library);
    PINYARD_TRY(install_bus_guard());
    return std::make_unique<XpmemLink>(**library, owner);
  }
};

}  // namespace
}  // namespace pinyard::backends::xpmem

namespace pinyard::backends {

component::Mechanism& xpmem_mechanism() noexcept { return immortal<xpmem::XpmemMechanism>(); }

}  // namespace pinyard::backends
