#include "watch/state.hpp"

#include <new>

#include "os/fork_handlers.hpp"

namespace pinyard::watch {
namespace {

constinit std::atomic<State*> state_at_fork{nullptr};

void note_state_before_fork() noexcept { state_at_fork.store(State::existing()); }

void abandon_state_in_child() noexcept {
  State* inherited = state_at_fork.exchange(nullptr);
  if (inherited == nullptr) return;
  inherited->gates.wipe();  // emulators accept MADV_WIPEONFORK and ignore it
  inherited->userfault.close_in_child();
  inherited->admission.close();
}

}  // namespace

GatePage::GatePage() {
  auto page = os::Mapping::create({.size = os::page_size()});
  if (!page) throw std::bad_alloc();
  page_ = std::move(*page);
  madvise(page_.data(), page_.size(), MADV_WIPEONFORK);
  words_ = new (page_.data()) detail::Gate::Word[2]{detail::Gate::open, ~std::uint64_t{0}};
}

constinit os::PerProcess<State> State::instance_;

State::State() {
  static constexpr os::ForkHandlers handlers{.prepare = note_state_before_fork,
                                             .child = abandon_state_in_child};
  os::set_fork_handlers(os::ForkStep::watcher, handlers);
}

State& State::obtain() { return *instance_; }

Result<void> State::enrol() {
  const Lock lock{enrolment_mutex_};
  if (enrolment_) return {};
  auto enrolment = checkpoints::Enrolment::create(*this, checkpoints::Stage::service);
  PINYARD_TRY(enrolment);
  enrolment_ = std::move(*enrolment);
  return {};
}

void State::suspend() noexcept {
  janitor.stop();
  fallback.stop();
  run();
}

bool State::due() const noexcept {
  return (events.gate() & shut::losses_queued) != 0 || delivery.clean_up_requested();
}

void State::run() noexcept {
  delivery.deliver();
  delivery.clean_up();
}

}  // namespace pinyard::watch
