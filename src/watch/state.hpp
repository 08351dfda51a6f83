// There is one watcher in a process, and this is all of it. A forked child makes its own.
#pragma once

#include <optional>

#include "checkpoints/checkpoint.hpp"
#include "os/fork.hpp"
#include "os/mapping.hpp"
#include "watch/admission.hpp"
#include "watch/delivery.hpp"
#include "watch/events/events.hpp"
#include "watch/fallback.hpp"
#include "watch/hooks/patch.hpp"
#include "watch/owned_ranges.hpp"
#include "watch/userfaultfd/userfault.hpp"

namespace pinyard::watch {

// The gate words, on a page that fork() wipes.
class GatePage {
 public:
  GatePage();  // throws std::bad_alloc

  detail::Gate::Word& common() noexcept { return words_[0]; }
  detail::Gate::Word& never_open() noexcept { return words_[1]; }
  void wipe() noexcept { common() = never_open() = 0; }

 private:
  os::Mapping page_;
  detail::Gate::Word* words_;
};

class State final : private Janitor::Work, private checkpoints::Participant {
 public:
  State();

  // Makes it at first use, which may throw std::bad_alloc.
  static State& obtain();
  static State* existing() noexcept { return instance_.existing(); }

  // Takes part in checkpoints from now on; busy during one. May throw std::bad_alloc.
  Result<void> enrol();

  GatePage gates;
  Events events{gates.common()};
  Delivery delivery{events};
  Janitor janitor{events.wakeup(), *this};
  Userfault userfault{events, [this](Range pages) { pruner.after_event(pages); }};
  Pruner pruner{events, delivery, userfault};
  Admission admission{events, delivery, userfault, pruner};
  Fallback fallback{events, delivery, admission};
  OwnedRanges owned;
  std::atomic<bool> warned_of_raw_calls{false};
  std::atomic<bool> warned_of_no_userfaultfd{false};

 private:
  [[nodiscard]] bool due() const noexcept override;
  void run() noexcept override;

  // The caches have dropped everything by then, and their next miss starts the watcher again.
  Result<void> freeze() override { return {}; }
  void suspend() noexcept override;
  Result<void> resume(bool /*restarted*/) override { return {}; }

  static os::PerProcess<State> instance_;
  Mutex enrolment_mutex_;
  std::optional<checkpoints::Enrolment> enrolment_ PINYARD_GUARDED_BY(enrolment_mutex_);
};

// What the hooks run in place of each memory system call; see hooked_call.cpp.
long intercept(const SystemCall& call) noexcept;

}  // namespace pinyard::watch
