// The owner's side of `mapped`: it names each export's pool, and passes that pool's file.
#include <set>

#include "backends/mapped/pool_directory.hpp"
#include "base/log.hpp"
#include "base/mutex.hpp"
#include "os/fork.hpp"
#include "pool/shared_region.hpp"
#include "settings/share.hpp"

namespace pinyard::backends {
namespace {

using component::CacheKey;

// Names the pools that this process has exported from, and tells borrowers when one ends: their
// mappings would keep its memory.
class ExportedPools {
 public:
  CacheKey cache_key_of(const pool::SharedRegion& region) {
    const Lock lock{mutex_};
    if (keys_.contains(region.serial)) return region.serial;
    pool::when_region_ends(region, [this, key = region.serial] { announce_end(key); });
    return *keys_.insert(region.serial).first;
  }

  void add(component::Subscribers& subscribers) {
    const Lock lock{mutex_};
    subscribers_.insert(&subscribers);
  }
  void remove(component::Subscribers& subscribers) noexcept {
    const Lock lock{mutex_};
    subscribers_.erase(&subscribers);
  }

 private:
  void announce_end(CacheKey key) noexcept {
    const Lock lock{mutex_};
    if (keys_.erase(key) == 0) return;
    for (component::Subscribers* subscribers : subscribers_) subscribers->notify(key);
  }

  Mutex mutex_;  // taken before an endpoint's list of sessions
  std::set<CacheKey> keys_ PINYARD_GUARDED_BY(mutex_);
  std::set<component::Subscribers*> subscribers_ PINYARD_GUARDED_BY(mutex_);
};

constinit os::PerProcess<ExportedPools> exported_pools;

class PoolOffer final : public component::Offer {
 public:
  explicit PoolOffer(std::shared_ptr<const pool::SharedRegion> region)
      : region_{std::move(region)},
        payload_{exported_pools->cache_key_of(*region_), region_->base, region_->page_size} {}

  Wire payload() const noexcept override { return std::as_bytes(std::span{&payload_, 1}); }

  void abandon(Buffer buffer) noexcept override {
    if (const auto kept = pool::keep_while_viewed(Range::of(buffer)); !kept) {
      log::write(log::Level::error, "a View may see its block reused: ", kept.error().message());
    }
  }

  Result<component::SharedFile> file(std::uint32_t) override {
    auto file = os::duplicate(region_->file.get());
    PINYARD_TRY(file);
    return component::SharedFile{std::move(*file), region_->size};
  }

 private:
  const std::shared_ptr<const pool::SharedRegion> region_;
  const PoolPayload payload_;
};

class AllPoolsOffer final : public component::Offer {
 public:
  explicit AllPoolsOffer(const PoolDirectory& directory) noexcept : directory_{directory} {}

  Wire payload() const noexcept override { return {}; }
  Result<component::SharedFile> file(std::uint32_t index) override {
    return directory_.file(index);
  }

 private:
  const PoolDirectory& directory_;
};

class PoolExporter final : public component::Exporter {
 public:
  explicit PoolExporter(component::Subscribers& subscribers) : subscribers_{subscribers} {
    exported_pools->add(subscribers_);
  }
  ~PoolExporter() override { exported_pools->remove(subscribers_); }

  bool carries(Buffer buffer) const noexcept override {
    if (component::is_all_memory(buffer)) return true;
    return buffer.memory() == Memory::host &&
           pool::find_shared_region(buffer.address(), buffer.size()) != nullptr;
  }

  Result<std::unique_ptr<component::Offer>> offer(Buffer buffer, Access,
                                                  const ShareOptions&) override {
    if (component::is_all_memory(buffer)) return offer_all();
    auto region = pool::find_shared_region(buffer.address(), buffer.size());
    if (region == nullptr) return Error::literal(Errc::invalid, "the buffer's pool has ended");
    // Huge pages take their memory at once, which would ruin a large pool that is used sparsely.
    if (buffer.size() <= settings::mapped_huge_pages_up_to.get()) {
      pool::prefer_huge_pages(buffer.address(), buffer.size());
    }
    return std::make_unique<PoolOffer>(std::move(region));
  }

 private:
  Result<std::unique_ptr<component::Offer>> offer_all() {
    const Lock lock{mutex_};
    if (directory_ == nullptr) {
      auto directory = PoolDirectory::create(subscribers_);
      PINYARD_TRY(directory);
      directory_ = std::move(*directory);
    }
    return std::make_unique<AllPoolsOffer>(*directory_);
  }

  component::Subscribers& subscribers_;
  Mutex mutex_;
  std::unique_ptr<PoolDirectory> directory_ PINYARD_GUARDED_BY(mutex_);  // links keep it mapped
};

}  // namespace

std::unique_ptr<component::Exporter> make_pool_exporter(component::Subscribers& subscribers) {
  return std::make_unique<PoolExporter>(subscribers);
}

}  // namespace pinyard::backends
