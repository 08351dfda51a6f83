#include "checkpoints/checkpoint.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <thread>
#include <vector>

#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "component/registry.hpp"
#include "os/identity.hpp"

namespace pinyard::checkpoints {
namespace {

using Ids = std::vector<std::uint64_t>;

// The participants of this process, and how far its checkpoint has come.
class ParticipantList {
 public:
  enum class State { running, changing, prepared };

  Result<std::uint64_t> add(Participant& participant, Stage stage) {
    const Lock lock{mutex_};
    if (state_ != State::running) return frozen_error();
    // Ids sort objects before services, and each by age.
    const std::uint64_t id = static_cast<std::uint64_t>(stage) << 63 | ++enrolled_;
    participants_.emplace(id, &participant);
    return id;
  }

  void remove(std::uint64_t id) noexcept {
    const Lock lock{mutex_};
    participants_.erase(id);
    while (called_ == id && caller_ != std::this_thread::get_id()) call_ended_.wait(mutex_);
  }

  // Claims the checkpoint for this thread until end(), and lists who takes part.
  Result<Ids> begin(State from) {
    const Lock lock{mutex_};
    if (state_ == State::changing) return fail(Errc::busy, "another checkpoint() is under way");
    if (state_ != from) {
      return fail(Errc::invalid, from == State::running
                                     ? "already prepared for a checkpoint; resume or restart first"
                                     : "resume and restart come after checkpoint(prepare)");
    }
    Ids ids;
    for (const auto& entry : participants_) ids.push_back(entry.first);
    state_ = State::changing;
    caller_ = std::this_thread::get_id();
    return ids;
  }

  void end(State state) noexcept {
    const Lock lock{mutex_};
    state_ = state;
  }

  // Does nothing if the participant has left.
  template <class Call>
  void call(std::uint64_t id, Call call) noexcept {
    if (Participant* participant = mark_called(id)) call(*participant);
    mark_called(0);
  }

 private:
  Participant* mark_called(std::uint64_t id) noexcept {
    const Lock lock{mutex_};
    const auto found = participants_.find(id);
    called_ = id;
    call_ended_.notify_all();
    return found != participants_.end() ? found->second : nullptr;
  }

  Mutex mutex_;  // never held while a participant is called
  Condition call_ended_;
  std::map<std::uint64_t, Participant*> participants_ PINYARD_GUARDED_BY(mutex_);
  std::uint64_t enrolled_ PINYARD_GUARDED_BY(mutex_) = 0;
  std::uint64_t called_ PINYARD_GUARDED_BY(mutex_) = 0;
  std::thread::id caller_ PINYARD_GUARDED_BY(mutex_);
  State state_ PINYARD_GUARDED_BY(mutex_) = State::running;
};

constinit os::PerProcess<ParticipantList> participant_list;

Result<void> require_ready_components() {
  using component::Kind;
  for (auto* component : component::all_components()) {
    if (component->checkpoint_ready() || !component->is_open()) continue;
    const bool stays_open = component->kind() == Kind::watcher || component->kind() == Kind::device;
    return fail(
        Errc::unsupported, "the ", kind_name(component->kind()), " ", component->name(),
        " is in use and cannot be checkpointed; ",
        stays_open ? "it stays open for good, so run without it" : "end what uses it first");
  }
  return {};
}

void thaw_each(std::span<const std::uint64_t> ids) noexcept {
  for (const auto id : ids)
    participant_list->call(id, [](Participant& participant) { participant.thaw(); });
}

Result<void> freeze_each(std::span<const std::uint64_t> ids) noexcept {
  Result<void> outcome;
  for (std::size_t i = 0; i < ids.size() && outcome; ++i) {
    participant_list->call(ids[i], [&](Participant& participant) {
      outcome = guarded([&] { return participant.freeze(); });
    });
    if (!outcome) thaw_each(ids.first(i));
  }
  return outcome;
}

Result<void> prepare_all() {
  const auto ids = participant_list->begin(ParticipantList::State::running);
  PINYARD_TRY(ids);
  auto state = ParticipantList::State::running;
  const AtScopeEnd finish{[&] { participant_list->end(state); }};

  PINYARD_TRY(require_ready_components());
  PINYARD_TRY(freeze_each(*ids));
  for (const auto id : *ids) participant_list->call(id, [](Participant& each) { each.suspend(); });
  state = ParticipantList::State::prepared;
  return {};
}

// One participant's failure is reported, but keeps no other from going on.
Result<void> resume_all(bool restarted) {
  auto ids = participant_list->begin(ParticipantList::State::prepared);
  PINYARD_TRY(ids);
  if (restarted) os::forget_identity();

  Result<void> outcome;
  std::reverse(ids->begin(), ids->end());
  for (const auto id : *ids) {
    participant_list->call(id, [&](Participant& participant) {
      auto resumed = guarded([&] { return participant.resume(restarted); });
      if (outcome) outcome = std::move(resumed);
    });
  }
  thaw_each(*ids);
  participant_list->end(ParticipantList::State::running);
  return outcome;
}

}  // namespace

Result<Enrolment> Enrolment::create(Participant& participant, Stage stage) {
  const auto id = participant_list->add(participant, stage);
  PINYARD_TRY(id);
  Enrolment enrolment;
  enrolment.id_ = *id;
  return enrolment;
}

void Enrolment::reset() noexcept {
  if (id_ != 0 && !mark_.inherited()) participant_list->remove(id_);
  id_ = 0;
}

Error frozen_error() noexcept {
  return Error::literal(Errc::busy,
                        "the process is prepared for a checkpoint; resume or restart it first");
}

Result<void> run_checkpoint(Checkpoint step) {
  switch (step) {
    case Checkpoint::prepare: return prepare_all();
    case Checkpoint::resume: return resume_all(false);
    case Checkpoint::restart: return resume_all(true);
  }
  return fail(Errc::invalid, static_cast<int>(step), " is no step of a checkpoint");
}

}  // namespace pinyard::checkpoints
