#include "backends/mapped/pool_directory.hpp"

namespace pinyard::backends {
namespace {

// Another mechanism may need no descriptor and no address space.
Error as_refusal(const Error& error) noexcept {
  if (error.code() != Errc::exhausted && error.code() != Errc::system) return error;
  return fail_native(Errc::unsupported, error.native(), error.message());
}

}  // namespace

Result<std::unique_ptr<PoolDirectory>> PoolDirectory::create(component::Subscribers& subscribers) {
  auto file = os::sealed_memfd("pinyard-pools", sizeof(DirectoryLayout));
  PINYARD_TRY(file);
  auto mapping = os::Mapping::create({.size = sizeof(DirectoryLayout), .fd = file->get()});
  PINYARD_TRY(mapping);
  return std::make_unique<PoolDirectory>(std::move(*file), std::move(*mapping), subscribers);
}

PoolDirectory::PoolDirectory(os::Descriptor file, os::Mapping mapping,
                             component::Subscribers& subscribers)
    : file_{std::move(file)}, mapping_{std::move(mapping)}, subscribers_{subscribers} {
  pool::observe_regions(*this);
}

PoolDirectory::~PoolDirectory() { pool::stop_observing_regions(*this); }

Result<component::SharedFile> PoolDirectory::file(std::uint32_t index) const {
  auto file = index == DirectoryLayout::own_file_index
                  ? os::duplicate(file_.get())
                  : pool::pass_region_file(static_cast<int>(index));
  PINYARD_TRY(file);
  const auto size = os::file_size(file->get());
  PINYARD_TRY(size);
  return component::SharedFile{std::move(*file), *size};
}

// If the owner dies before the last store, peers still see the whole of the earlier list.
void PoolDirectory::regions_changed(const pool::SharedPools& pools) noexcept {
  constexpr auto release = std::memory_order_release;
  auto& layout = *reinterpret_cast<DirectoryLayout*>(mapping_.data());
  const std::size_t list = ++version_ % 2;
  std::uint32_t count = 0;
  for (const auto& [address, pool] : pools) {
    if (count == DirectoryLayout::capacity) break;
    DirectoryLayout::Entry& entry = layout.entries[count++][list];
    entry.begin.store(pool.extent.begin, release);
    entry.end.store(pool.extent.end, release);
    entry.key.store(pool.region->serial, release);
    entry.base.store(pool.region->base, release);
    entry.page_size.store(pool.region->page_size, release);
    entry.file_index.store(static_cast<std::uint32_t>(pool.region->file.unchecked()), release);
  }
  layout.counts[list].store(count, release);
  layout.version.store(version_, release);
}

// A peer's mapping would keep the pool's memory.
void PoolDirectory::passed_region_ended(const pool::SharedRegion& region) noexcept {
  subscribers_.notify(region.serial);
}

Result<component::SharedFile> RemoteDirectory::fetch_pool(component::Remote& owner,
                                                          component::ExportId id,
                                                          const ListedPool& pool) const {
  auto shared = owner.fetch(id, pool.file_index);
  // If it is still listed, no other pool has had its index meanwhile.
  if (!lists(pool.payload)) return Error::literal(Errc::stale, "the owner has just ended the pool");
  if (!shared) return as_refusal(shared.error());
  return shared;
}

Result<void> RemoteDirectory::fetch(component::Remote& owner, component::ExportId id) {
  const auto shared = owner.fetch(id, DirectoryLayout::own_file_index);
  if (!shared) return as_refusal(shared.error());
  auto mapping = os::map_sealed(shared->file.get(), sizeof(DirectoryLayout), PROT_READ);
  if (!mapping) return as_refusal(mapping.error());
  const DirectoryLayout* none = nullptr;
  if (layout_.compare_exchange_strong(none, reinterpret_cast<DirectoryLayout*>(mapping->data()))) {
    mapping_ = std::move(*mapping);
  }
  return {};
}

}  // namespace pinyard::backends
