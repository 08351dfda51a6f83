// How live objects take part in checkpoint().
//
//   prepare:  freeze() on all; if one refuses, thaw() on those before it; else suspend() on all
//   resume:   resume(false), then thaw(), on all
//   restart:  a new process identity; then resume(true), then thaw(), on all
#pragma once

#include <cstdint>
#include <utility>

#include <pinyard/process.hpp>

#include "os/fork.hpp"

namespace pinyard::checkpoints {

// The calls come on one thread with no lock held, so they may make or end other participants.
class Participant {
 public:
  // Stops handing out holds. If one is out: undoes that, and answers busy, naming what is held.
  virtual Result<void> freeze() = 0;
  // Hands out holds again.
  virtual void thaw() noexcept {}
  // Drops what is idle and stops its threads. It cannot refuse.
  virtual void suspend() noexcept = 0;
  // Starts its threads again. After a restart, what it gave out before must be stale.
  virtual Result<void> resume(bool restarted) = 0;

 protected:
  ~Participant() = default;
};

// Objects are suspended before the services that they rely on, and resumed after them.
enum class Stage : std::uint8_t { object, service };

// Keeps a participant on the list. End it first when the participant ends, holding no lock that
// the calls above take: it waits for one that another thread is making. Inert in a forked child.
class Enrolment {
 public:
  // busy from prepare until resume or restart. May throw std::bad_alloc.
  static Result<Enrolment> create(Participant& participant, Stage stage = Stage::object);

  Enrolment() noexcept = default;
  Enrolment(Enrolment&& other) noexcept : id_{std::exchange(other.id_, 0)}, mark_{other.mark_} {}
  Enrolment& operator=(Enrolment other) noexcept {
    std::swap(id_, other.id_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~Enrolment() { reset(); }

  void reset() noexcept;

 private:
  std::uint64_t id_ = 0;
  os::ForkMark mark_;
};

// What a frozen participant answers to a request for a hold.
[[gnu::cold]] Error frozen_error() noexcept;

Result<void> run_checkpoint(Checkpoint step);

}  // namespace pinyard::checkpoints
