// One registration cache: the policy around a range store.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include <pinyard/detail/untyped_cache.hpp>

#include "base/failure.hpp"
#include "cache/limits.hpp"
#include "cache/request.hpp"
#include "checkpoints/checkpoint.hpp"
#include "os/mapping.hpp"
#include "ranges/edit.hpp"

namespace pinyard::cache {

// A miss that was counted, and whose pin failed, or else lost its pages.
struct FirstTry {
  const Error* failure = nullptr;
  std::uint64_t disposals_seen = 0;
};

// Lock order: the watcher's, the cache list's, the store's. The registrar is called with none held.
class Core final : public ranges::Store, public checkpoints::Participant {
 public:
  Core(std::unique_ptr<detail::UntypedRegistrar> registrar, const CacheOptions& options,
       detail::Gate gate);
  ~Core() override;

  // The user's handle owns the core through it, from adopt() to disown().
  Result<void> adopt(std::shared_ptr<Core> self);
  void disown() noexcept;

  // Any request but a plain miss. `earlier`: such a miss has had a try.
  [[gnu::noinline]] Result<ranges::Hold> acquire(const Buffer& buffer, Access access,
                                                 const AcquireOptions& options,
                                                 const FirstTry* earlier = nullptr) noexcept;
  ranges::Hold find(const Request& request) noexcept;
  bool is_stale(const ranges::Entry& entry) noexcept;
  void invalidate(Range range) noexcept;
  std::size_t evict(std::size_t bytes) noexcept;
  Result<void> close() noexcept;
  CacheStats stats() noexcept;

  // For the cache list.
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  void note_loss(Range range) noexcept;  // calls no registrar
  bool uses(Range range) noexcept { return Edit(*this).overlaps_any(range); }
  void clean_up() noexcept;
  void evict_for_fork() noexcept;
  void unpin_before_unmap() noexcept;

  // Frees idle entries, or waits for those that are on their way out. False if there were none.
  bool free_entries(std::size_t entries) noexcept;

 private:
  friend class Miss;
  friend class PlainMiss;

  void dispose(const ranges::EntryList& dead) noexcept override;
  void on_emptied() noexcept override;

  Result<void> freeze() override;
  void thaw() noexcept override;
  void suspend() noexcept override;
  Result<void> resume(bool /*restarted*/) override { return {}; }

  // The traits that say what a key with these rights lets a peer do.
  [[nodiscard]] std::uint64_t exposure_of(Access access) const noexcept {
    return limits_.registrar.local_only ? 0 : detail::traits::exposed(access);
  }
  Result<ranges::Hold> serve(Request& request, const AcquireOptions& options,
                             const FirstTry* earlier);
  [[nodiscard]] bool may_lie_idle(const Request& request) const noexcept;
  [[nodiscard, gnu::noinline]] bool goes_in_pieces(const Request& request) const noexcept;
  [[gnu::noinline]] Result<ranges::Hold> acquire_in_pieces(const Request& request,
                                                           AcquireOptions options);
  void collect_dead(Edit& edit) noexcept;
  void set_unpins_waiting(Edit& edit, bool waiting) noexcept;
  [[nodiscard]] void* key_of(ranges::Entry& entry) const noexcept {
    return reinterpret_cast<std::byte*>(&entry) + key_offset_;
  }
  Result<void> pin(const PinRequest& request, ranges::Entry& entry) noexcept;
  void unpin(ranges::Entry& entry) noexcept;
  // Evicts what a limit asks for before `need` is added.
  [[gnu::noinline]] void evict_for(Edit& edit, ranges::Usage need, bool on_gpu) noexcept;
  // Retires the entries that `fresh` makes needless.
  [[gnu::noinline]] static void supersede(Edit& edit, const ranges::Entry& fresh,
                                          ranges::Retention retention) noexcept;
  [[nodiscard]] bool catch_up(Range pages, bool on_gpu) noexcept;
  [[nodiscard]] bool deliver_losses(Range pages, bool on_gpu) const noexcept;
  [[gnu::noinline]] void finish_waiting_unpins() noexcept;
  void deliver_losses() const noexcept;
  [[gnu::noinline]] void drop_freed_allocations(const Request& request);
  ranges::Usage evict(Edit& edit, ranges::Usage goal, ranges::Match match = {}) noexcept;
  void retire_registrar() noexcept;
  void print_statistics() noexcept;

  const std::string name_;
  const Watch watch_;
  const detail::Gate gate_;
  std::atomic<bool> unpins_waiting_{false};  // for a thread of the program's; set under the lock
  const Limits limits_;
  const std::size_t key_offset_;  // from the start of its entry
  const std::uintptr_t page_mask_ = ~(os::page_size() - 1);
  std::unique_ptr<detail::UntypedRegistrar> registrar_;  // outlives every entry
  std::shared_ptr<Core> handle_;
  checkpoints::Enrolment enrolment_;
  std::atomic<std::size_t> gpu_bytes_{0};
  std::atomic<std::size_t> audited_gpu_bytes_{0};
  static constexpr unsigned single_uses_before_deferring = 32;
  std::atomic<unsigned> single_uses_{0};  // entries in a row that were lost before any hit
  std::atomic<bool> has_pinned_{false};
  std::atomic<bool> allows_plain_misses_{false};  // from the first pin, for an ordinary registrar
  std::atomic<bool> has_printed_{false};

  // Under the store's lock.
  bool closed_ = false;
  CacheStats counts_;
  std::size_t misses_until_sweep_ = 0;
};

// Cancellation must be deferred.
inline Result<void> Core::pin(const PinRequest& request, ranges::Entry& entry) noexcept {
  try {
    return registrar_->pin(request, key_of(entry));
  } catch (const std::exception& thrown) {
    return fail(Errc::system, "the registrar threw: ", thrown.what());
  }
}

}  // namespace pinyard::cache
