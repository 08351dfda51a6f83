// Blocks of shared pools. The borrower maps the pool's whole file once, and from then on needs
// neither the kernel nor the owner.
#include "backends/mapped/mapped.hpp"

#include <bit>
#include <cstring>
#include <map>
#include <set>

#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "os/mapping.hpp"
#include "pool/shared_region.hpp"
#include "ranges/table.hpp"
#include "share/bulk_copy.hpp"

namespace pinyard::backends {
namespace {

using component::Loan;
using component::Token;

constexpr std::size_t huge_page_size = 2 * MiB;

struct PoolPayload {
  Token pool = 0;
  std::uint64_t base = 0;  // the owner's address of the file's first byte
  std::uint64_t page_size = 0;
};

// ---- The owner's side

// Names the pools that this process has lent from, and tells borrowers when one ends: their
// mappings would keep its memory.
class LentPools {
 public:
  Token token_of(const pool::SharedRegion& region) {
    const Lock lock{mutex_};
    if (const auto found = tokens_.find(&region); found != tokens_.end()) return found->second;
    pool::when_region_ends(region, [this, ended = &region] { announce_end(ended); });
    return tokens_[&region] = ++last_token_;
  }

  void add(component::Borrowers& borrowers) {
    const Lock lock{mutex_};
    audiences_.insert(&borrowers);
  }
  void remove(component::Borrowers& borrowers) noexcept {
    const Lock lock{mutex_};
    audiences_.erase(&borrowers);
  }

 private:
  void announce_end(const pool::SharedRegion* region) noexcept {
    const Lock lock{mutex_};
    const auto ended = tokens_.extract(region);
    if (!ended) return;
    for (component::Borrowers* borrowers : audiences_) borrowers->notify(ended.mapped());
  }

  Mutex mutex_;  // taken before an endpoint's list of sessions
  std::map<const pool::SharedRegion*, Token> tokens_ PINYARD_GUARDED_BY(mutex_);
  std::set<component::Borrowers*> audiences_ PINYARD_GUARDED_BY(mutex_);
  Token last_token_ PINYARD_GUARDED_BY(mutex_) = 0;
};

constinit os::PerProcess<LentPools> lent_pools;

class PoolOffer final : public component::Offer {
 public:
  explicit PoolOffer(std::shared_ptr<const pool::SharedRegion> region)
      : region_{std::move(region)},
        payload_{lent_pools->token_of(*region_), region_->base, region_->page_size} {}

  Wire payload() const noexcept override { return std::as_bytes(std::span{&payload_, 1}); }

  Result<component::Piece> piece(std::uint32_t) override {
    auto file = os::duplicate(region_->file);
    PINYARD_TRY(file);
    return component::Piece{std::move(*file), region_->size};
  }

 private:
  const std::shared_ptr<const pool::SharedRegion> region_;
  const PoolPayload payload_;
};

class PoolLender final : public component::Lender {
 public:
  explicit PoolLender(component::Borrowers& borrowers) : borrowers_{borrowers} {
    lent_pools->add(borrowers_);
  }
  ~PoolLender() override { lent_pools->remove(borrowers_); }

  bool carries(Buffer buffer) const noexcept override {
    return buffer.memory() == Memory::host &&
           pool::find_shared_region(buffer.address(), buffer.size()) != nullptr;
  }

  Result<std::unique_ptr<component::Offer>> offer(Buffer buffer, Access,
                                                  const ShareOptions&) override {
    auto region = pool::find_shared_region(buffer.address(), buffer.size());
    if (region == nullptr) return Error::literal(Errc::invalid, "the buffer's pool has ended");
    // Huge pages take their memory at once, which would ruin a large pool that is used sparsely.
    if (buffer.size() <= settings::mapped_huge_pages_up_to.get()) {
      pool::prefer_huge_pages(buffer.address(), buffer.size());
    }
    return std::make_unique<PoolOffer>(std::move(region));
  }

 private:
  component::Borrowers& borrowers_;
};

// ---- The borrower's side

// The pools of all peers. A token stands in for an address, since a pool's own may be used again.
struct BorrowedPools {
  static Range key_of(Token token) noexcept {
    return Range::of(token % (1ULL << 48U) * 4096, 4096);
  }

  ranges::Table<os::Mapping> table;
  std::atomic<ranges::Space> last_space{0};
};

constinit os::PerProcess<BorrowedPools> borrowed_pools;

class PoolLink final : public component::Link {
 public:
  explicit PoolLink(component::Remote& owner)
      : owner_{owner}, table_{borrowed_pools->table}, space_{++borrowed_pools->last_space} {}
  ~PoolLink() override { table_.retire(space_); }

  Result<component::Alias> map(const Loan& loan, Access, const MapOptions&) override {
    Reached reached;
    PINYARD_TRY(reach(loan, reached));
    return component::Alias{.address = reinterpret_cast<std::uintptr_t>(reached.bytes),
                            .hold = std::move(reached.pool).untyped().into_handle()};
  }
  void unmap(void* hold) noexcept override { ranges::Hold::from_handle(hold); }

  Result<void> read(const Loan& loan, std::size_t offset, Buffer to) override {
    Reached reached;
    PINYARD_TRY(reach(loan, reached));
    return transfer(to, {reached.bytes + offset, to.size()});
  }
  Result<void> write(const Loan& loan, std::size_t offset, Buffer from) override {
    Reached reached;
    PINYARD_TRY(reach(loan, reached));
    return transfer({reached.bytes + offset, from.size()}, from);
  }

  void forget(Token token) noexcept override {
    ++notices_;
    table_.retire(space_, BorrowedPools::key_of(token));
  }
  void owner_gone() noexcept override {
    ++notices_;
    table_.retire(space_);
  }
  void drop_idle() noexcept override { (void)table_.evict_all(space_); }

 private:
  struct Reached {
    ranges::Held<os::Mapping> pool;
    std::byte* bytes = nullptr;  // of the export
  };

  [[gnu::always_inline]] Result<void> reach(const Loan& loan, Reached& reached) {
    PoolPayload payload;
    if (loan.payload.size() != sizeof payload) [[unlikely]] {
      return Error::literal(Errc::corrupt, "the handle names no pool");
    }
    std::memcpy(&payload, loan.payload.data(), sizeof payload);
    reached.pool = table_.find(space_, BorrowedPools::key_of(payload.pool));
    if (!reached.pool) [[unlikely]] {
      PINYARD_TRY(map_pool(loan.id, payload, reached.pool));
    }
    const std::uint64_t offset = loan.buffer.address() - payload.base;
    if (!fits(offset, loan.buffer.size(), reached.pool->size())) [[unlikely]] {
      return Error::literal(Errc::corrupt, "the handle names bytes outside its pool");
    }
    reached.bytes = reached.pool->data() + offset;
    return {};
  }

  [[gnu::cold]] Result<void> map_pool(component::ExportId id, const PoolPayload& payload,
                                      ranges::Held<os::Mapping>& pool) {
    const std::uint64_t notices_before = notices_.load();
    const auto piece = owner_.fetch(id, 0);
    PINYARD_TRY(piece);
    const auto file_size = os::file_size(piece->file.get());
    PINYARD_TRY(file_size);
    if (*file_size < piece->size || !std::has_single_bit(payload.page_size)) {
      return Error::literal(Errc::corrupt, "the pool's file is not as its owner describes it");
    }
    // Aligned as the owner's is, or the file's huge pages would be mapped as small ones.
    auto mapping = os::Mapping::create({.size = piece->size,
                                        .fd = piece->file.get(),
                                        .alignment = std::max(huge_page_size, payload.page_size)});
    if (!mapping) {  // another mechanism may need less
      return fail_native(Errc::unsupported, mapping.error().native(), mapping.error().message());
    }

    const Range key = BorrowedPools::key_of(payload.pool);
    pool = table_.insert(space_, key, std::move(*mapping));
    // The notice of this pool's end may have come while it was not yet in the table.
    if (notices_.load() != notices_before) table_.retire(space_, key);
    table_.trim({settings::mapped_max_pools.get(), SIZE_MAX});
    (void)table_.find(space_, key);  // a first hit makes system calls; let this use pay for them
    return {};
  }

  Result<void> transfer(Buffer to, Buffer from) const {
    if (to.memory() != from.memory()) [[unlikely]] {
      return copy(to, from);
    }
    auto* target = reinterpret_cast<std::byte*>(to.address());
    const auto* source = reinterpret_cast<const std::byte*>(from.address());
    const auto step = [&](std::size_t done, std::size_t size) -> Result<void> {
      share::copy_piece(target + done, source + done, size, from.size());
      return {};
    };
    return share::in_pieces(owner_, from.size(), settings::copy_chunk_size.get(), step);
  }

  component::Remote& owner_;
  ranges::Table<os::Mapping>& table_;
  const ranges::Space space_;
  std::atomic<std::uint64_t> notices_{0};
};

class MappedMechanism final : public component::Mechanism {
 public:
  MappedMechanism() noexcept
      : Mechanism{{.name = "mapped", .priority = 90, .checkpoint_ready = true},
                  {.any_local_memory = true, .lasting_aliases = true}} {}

  Result<std::unique_ptr<component::Lender>> lend(component::Borrowers& borrowers) override {
    return std::make_unique<PoolLender>(borrowers);
  }
  // The connection's own tables were passed and mapped just as a pool will be: that was the trial.
  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner, Wire) override {
    return std::make_unique<PoolLink>(owner);
  }
};

}  // namespace

component::Mechanism& mapped_mechanism() noexcept { return immortal<MappedMechanism>(); }

}  // namespace pinyard::backends
