// The cases of channels, written once for every contender. cases.hpp has the round trip.
//
// A Funnel has writer(), for a forked child, and read(). A Broadcast has consumer(index), for a
// forked child, whose answer() waits for a frame, reads its number, lets it go and sends the number
// back; and producer(), with publish(number) and await_answer().
#pragma once

#include <sched.h>

#include <deque>

#include "pool/cases.hpp"

namespace bench {

inline constexpr std::size_t frame_size = std::size_t{4} << 20;
inline constexpr int consumer_count = 3;

// Keeps this thread, and the partners that it starts, on the first or second core that it may use.
class OnCore {
 public:
  explicit OnCore(int number) {
    int core = -1;
    while (number >= 0 && ++core < CPU_SETSIZE) number -= CPU_ISSET(core, &allowed()) ? 1 : 0;
    cpu_set_t one{};
    CPU_SET(core, &one);
    require(::sched_setaffinity(0, sizeof one, &one) == 0, "this case needs two cores");
  }
  OnCore(const OnCore&) = delete;
  OnCore& operator=(const OnCore&) = delete;
  ~OnCore() { ::sched_setaffinity(0, sizeof(cpu_set_t), &allowed()); }

 private:
  static const cpu_set_t& allowed() {
    static cpu_set_t cores{};
    if (CPU_COUNT(&cores) == 0) ::sched_getaffinity(0, sizeof cores, &cores);
    return cores;
  }
};

template <void (*run)(benchmark::State&)>
void on_one_core(benchmark::State& state) {
  const OnCore core{0};
  run(state);
}

template <class Funnel>
void many_senders(benchmark::State& state) {
  Funnel funnel;
  std::deque<Partner> senders;
  while (senders.size() < 200) {
    senders.emplace_back([&](auto ready) {
      auto writer = funnel.writer();
      ready();
      for (Message message{};; ++message.back()) writer.send(message);
    });
  }
  // Past what was queued while the senders started.
  for (int count = 0; count < 20000; ++count) funnel.read();
  for (auto _ : state) benchmark::DoNotOptimize(funnel.read());
}

template <class Broadcast>
std::deque<Partner> start_consumers(Broadcast& broadcast) {
  std::deque<Partner> consumers;
  for (int index = 0; index < consumer_count; ++index) {
    consumers.emplace_back([&](auto ready) {
      auto consumer = broadcast.consumer(index);
      ready();
      for (;;) consumer.answer();
    });
  }
  return consumers;
}

// `between` runs the consumers, if they have no processes of their own.
template <class Producer, class Between>
void publish_frames(benchmark::State& state, Producer& producer, Between between) {
  std::uint64_t number = 0;
  for (auto _ : state) {
    producer.publish(++number);
    between();
    for (int answers = 0; answers < consumer_count; ++answers) {
      require(producer.await_answer() == number, "a consumer saw another frame");
    }
  }
}

// With no switch of processes, what is left is the library's own work.
template <class Broadcast>
void frame_in_one_thread(benchmark::State& state) {
  // Made once for all calls: iceoryx goes on publishing to a subscriber for a while after its end.
  static Broadcast broadcast;
  static std::array consumers{broadcast.consumer(0), broadcast.consumer(1), broadcast.consumer(2)};
  static auto producer = broadcast.producer();
  publish_frames(state, producer, [] {
    for (auto& consumer : consumers) consumer.answer();
  });
}

}  // namespace bench
