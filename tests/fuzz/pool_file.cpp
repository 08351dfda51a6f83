// Pool files. A refused one is left as it was. An accepted one hands out no byte twice and stays
// sound. Whatever is overwritten, even under a live member, no call crashes or hangs, and no block
// lies outside the pool.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/wire.hpp"
#include "fuzz/sample_pool.hpp"
#include "pool/alloc/core.hpp"
#include "pool/inspect.hpp"

namespace pinyard::fuzz {
namespace {

// A member's work in a pool that was opened.
class Workout {
 public:
  Workout(Pool& pool, const SamplePool& sample, bool sound)
      : pool_{pool}, sample_{sample}, sound_{sound} {}

  void run(Input& input) {
    require_success(pool_.check());
    const SenderOptions sending{input.flag() ? SIZE_MAX : input.below(9),
                                input.flag() ? WhenFull::drop_oldest : WhenFull::wait};
    Sender sender = pool_.sender(SamplePool::channel, sending).value_or(Sender{});
    Receiver receiver =
        pool_.receiver(SamplePool::channel, {.shared = input.flag()}).value_or(Receiver{});
    while (!input.empty()) step(input, sender, receiver);
    for (int count = 0; count < 10; ++count) receive_parts(receiver);
    for (const Ticket ticket : sample_.tickets) hold(pool_.take(ticket));
    require_success(pool_.reclaim({.tickets = true}));
    for (const std::size_t size : {60, 5000}) hold(pool_.allocate(size));
    require_success(pool_.check());
    (void)pool_.stats();
  }

 private:
  void step(Input& input, Sender& sender, Receiver& receiver) {
    Block& block = input.one_of(held_);
    switch (input.below(13)) {
      case 0: return hold(receiver.receive({}));
      case 1: return hold(pool_.take(input.one_of(sample_.tickets)));
      case 2: return require_success(pool_.reclaim({.tickets = input.flag()}));
      case 3: return require_success(pool_.trim());
      case 4: return block.reset();
      case 5:
        REQUIRE(sender.backlog() <= (pool::segment_limit + 1) * pool::ring_size);
        return require_no_damage(block ? sender.send(block, {}) : sender.send_empty({}));
      case 6:
        require_no_damage(block.resize(block_size_from(input)));
        return hold(std::move(block));
      case 7: return hold(block.clone());
      case 8: return receive_parts(receiver);
      case 9: return require_no_damage(sender.send(std::span{held_}.first(input.below(4)), {}));
      case 10: return use_inbox(block);
      case 11:
        sender.reset();
        receiver.reset();
        return require_no_damage(pool_.remove_channel(SamplePool::channel));
      default: {
        const std::size_t size = block_size_from(input);
        return hold(pool_.allocate(size, std::size_t{64} << input.below(9)));
      }
    }
  }

  void receive_parts(Receiver& receiver) {
    Result<std::vector<Block>> parts = receiver.receive_parts({});
    require_no_damage(parts);
    for (Block& part : std::move(parts).value_or(std::vector<Block>{})) hold(std::move(part));
  }

  void use_inbox(Block& block) {
    const Receiver inbox = pool_.inbox().value_or(Receiver{});
    Sender sender = pool_.sender(inbox.name()).value_or(Sender{});
    require_no_damage(sender.send(block, {}));
    require_no_damage(sender.flush({}));
  }

  template <class T>
  void require_success(const Result<T>& result) const {
    if (sound_ && !result) die("an accepted pool failed: ", result.error().message());
  }

  template <class T>
  void require_no_damage(const Result<T>& result) const {
    if (failed_as(result, Errc::corrupt)) require_success(result);
  }

  static bool is_reference(Block& block) {
    return detail::PoolAccess::allocation(block).origin == pool::Core::reference_origin;
  }

  void hold(Result<Block> block) {
    require_no_damage(block);
    if (!block || !*block) return;
    const Range place = place_in(pool_, *block);
    for (Block& other : held_) {
      if (!sound_ || !other) continue;
      const bool are_clones =  // an edit may have changed the size of one
          is_reference(*block) && is_reference(other) &&
          place_in(pool_, other).begin == place.begin;
      REQUIRE(are_clones || !place_in(pool_, other).overlaps(place));
    }
    held_[next_++ % held_.size()] = std::move(*block);
  }

  Pool& pool_;
  const SamplePool& sample_;
  const bool sound_;
  std::array<Block, 16> held_;
  std::size_t next_ = 0;
};

class PoolFileTarget final : public Target {
 public:
  PoolFileTarget() {
    for (const Heap heap : every_heap) {
      for (const bool lock_held : {false, true}) {
        for (std::uint32_t version = pool::format_version; version > 0; --version) {
          samples_.emplace_back(heap, lock_held, version);
        }
      }
    }
  }

  void run(Input& input) override {
    const SamplePool& sample = input.one_of(samples_);
    const bool under_a_member = input.below(4) == 3;
    std::size_t size = sample.file_size;
    metadata_ = sample.metadata;
    if (!under_a_member) {
      sample.edit(metadata_, input);
      if (input.below(16) == 15) size = input.below(2 * size);
    }
    if (under_a_member || input.below(16) != 15) seal_identity();
    metadata_.resize(std::min(metadata_.size(), size));
    const os::Descriptor file = make_file(size, input.flag());
    const std::string path = concat("/proc/self/fd/", file.get());

    const auto report = pool::inspect(path);
    const auto status = pool::check_file(path);
    auto pool = Pool::open(path);
    if (!pool) {
      REQUIRE(!under_a_member);  // nothing has been edited yet
      REQUIRE(failed_as(pool, Errc::corrupt) || failed_as(pool, Errc::unsupported));
      REQUIRE(failed_as(status, pool.error().code()));
      return require_unchanged(file, size);
    }
    REQUIRE(status && report && report->stats.used <= pool->extent().size());
    metadata_.resize(sample.metadata.size());  // a migration adds the extension
    const pool::Metadata& opened = pool::core_of(detail::PoolAccess::core(*pool)).metadata();
    if (under_a_member) {
      sample.edit({opened.base(), sample.metadata.size()}, input);
      opened.header().lock.set(0);  // with this member's own serial, each call would wait 30 s
    }
    const bool sound = !under_a_member && opened.geometry().file_size() == metadata_.size() &&
                       !has_unread_damage({metadata_.data(), opened.geometry()});
    Workout{*pool, sample, sound}.run(input);
  }

  std::size_t longest_input() const override { return 256; }

 private:
  void seal_identity() {
    constexpr std::size_t at = offsetof(pool::Identity, checksum);
    const std::uint64_t sum = checksum(Wire{metadata_}.first(at));
    std::memcpy(&metadata_[at], &sum, sizeof sum);
  }

  // Only a sealed one can be trimmed.
  os::Descriptor make_file(std::size_t size, bool sealed) const {
    os::Descriptor file{::memfd_create("pool", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    os::resize_file(file.get(), size).value();
    REQUIRE(::pwrite(file.get(), metadata_.data(), metadata_.size(), 0) == std::ssize(metadata_));
    if (sealed) REQUIRE(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return file;
  }

  void require_unchanged(const os::Descriptor& file, std::size_t size) {
    REQUIRE(os::file_size(file.get()).value() == size);
    REQUIRE(::pread(file.get(), found_.data(), found_.size(), 0) == static_cast<ssize_t>(size));
    REQUIRE(std::memcmp(found_.data(), metadata_.data(), metadata_.size()) == 0);
    REQUIRE(is_blank(std::span{found_}.first(size).subspan(metadata_.size())));
  }

  std::vector<SamplePool> samples_;
  Bytes metadata_;
  Bytes found_ = Bytes(4 * MiB);
};

}  // namespace

std::unique_ptr<Target> pool_file_target() { return std::make_unique<PoolFileTarget>(); }

}  // namespace pinyard::fuzz
