// What the pools of one process have in common.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.hpp"
#include "base/range.hpp"
#include "checkpoints/checkpoint.hpp"
#include "pool/member/listener.hpp"

namespace pinyard::pool {

class Core;

// A thread that checkpoints stop and start.
class Pausable {
 public:
  virtual void stop() noexcept = 0;
  virtual Result<void> start() = 0;

 protected:
  ~Pausable() = default;
};

struct SharedPool {
  Range extent;
  std::weak_ptr<Core> core;
  const SharedRegion* region = nullptr;
  bool file_passed = false;  // by pass_region_file()
};
using SharedPools = std::map<std::uintptr_t, SharedPool>;  // by the start of the extent

// Follows the shared pools of this process. It is called under Registry::lookup, before a new pool
// can be used, and before an ended one is unmapped.
class RegionObserver {
 public:
  virtual void regions_changed(const SharedPools& pools) noexcept = 0;
  virtual void passed_region_ended(const SharedRegion& region) noexcept = 0;

 protected:
  ~RegionObserver() = default;
};

// No two of its mutexes are held at once.
class Registry final : public checkpoints::Participant {
 public:
  // Takes part in checkpoints from then on.
  Result<void> enrol();

  void add_shared(const SharedPool& pool);
  void remove_shared(std::uintptr_t extent) noexcept;

  Result<void> start_listening(const Membership& membership);
  // Whatever pool.socket says: nobody else could pass the name on.
  Result<void> answer_to_name(const Membership& membership, os::Socket name);
  void stop_listening(const Membership& membership) noexcept;  // on both sockets

  Mutex cache_lifetimes;  // settles whether a thread or a pool ends first

  Mutex lookup;
  SharedPools shared_pools PINYARD_GUARDED_BY(lookup);
  std::vector<RegionObserver*> observers PINYARD_GUARDED_BY(lookup);

  Mutex threads;  // starts and stops them
  std::vector<Pausable*> pausables PINYARD_GUARDED_BY(threads);
  bool paused PINYARD_GUARDED_BY(threads) = false;

 private:
  enum class Service : bool { file, name };
  using ListenerKey = std::pair<const Membership*, Service>;

  // Blocks are plain memory, and hinder no checkpoint.
  Result<void> freeze() override { return {}; }
  void suspend() noexcept override;
  Result<void> resume(bool restarted) override;

  Result<void> add_listener(ListenerKey key, os::Socket socket, os::Listener::Options&& options)
      PINYARD_REQUIRES(threads);
  Result<void> start_loop() PINYARD_REQUIRES(threads);

  std::optional<os::EventLoop> loop_ PINYARD_GUARDED_BY(threads);  // while there are listeners
  std::map<ListenerKey, os::Listener> listeners_ PINYARD_GUARDED_BY(threads);
  Mutex enrolling_;
  std::optional<checkpoints::Enrolment> enrolment_ PINYARD_GUARDED_BY(enrolling_);
};

// May throw std::bad_alloc, until this process has made a pool.
Registry& registry();
Registry* existing_registry() noexcept;

}  // namespace pinyard::pool
