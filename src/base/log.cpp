#include "base/log.hpp"

#include <atomic>
#include <cstdio>
#include <new>

#include "base/cancellation.hpp"

namespace pinyard::log {
namespace {

// Never freed, so a writer needs no lock, which a fork could leave held. Each keeps the last alive.
struct Destination {
  Sink sink;
  void* context;
  const Destination* previous;
};

constinit std::atomic<Level> threshold{Level::off};
constinit std::atomic<const Destination*> destination{nullptr};

}  // namespace

void set_level(Level level) noexcept { threshold.store(level, std::memory_order_relaxed); }

bool enabled(Level level) noexcept { return level <= threshold.load(std::memory_order_relaxed); }

void set_sink(Sink sink, void* context) noexcept {
  // The release pairs with the acquire in emit().
  const Destination* previous = destination.load(std::memory_order_relaxed);
  destination.store(new (std::nothrow) Destination{sink, context, previous},
                    std::memory_order_release);
}

void emit(Level level, std::initializer_list<Part> parts) noexcept {
  const CancelDeferred deferred;
  const Message message{parts};
  const Destination* to = destination.load(std::memory_order_acquire);
  if (to != nullptr && to->sink != nullptr) return to->sink(level, message.c_str(), to->context);
  std::fprintf(stderr, "pinyard: %s\n", message.c_str());
}

}  // namespace pinyard::log
