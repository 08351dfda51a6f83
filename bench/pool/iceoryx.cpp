// iceoryx needs its daemon, so this starts one, and fails if the machine has one already. A process
// cannot fork once it has registered there, so a run takes one case.
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/popo/wait_set.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "pool/channel_cases.hpp"

namespace bench {
namespace {

constexpr std::string_view daemon_settings = R"([general]
version = 1
[[segment]]
[[segment.mempool]]
size = 64
count = 1024
[[segment.mempool]]
size = 4194304
count = 8
)";

std::string runtime_name(int process) { return "pinyard-bench-" + std::to_string(process); }

class Daemon {
 public:
  Daemon() {
    const int settings = ::memfd_create("settings", 0);
    require(::write(settings, daemon_settings.data(), daemon_settings.size()) > 0, "write");
    const std::string path = "/proc/self/fd/" + std::to_string(settings);
    int ends[2];
    require(::pipe(ends) == 0, "pipe");
    pid_ = ::fork();
    require(pid_ >= 0, "fork");
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGTERM);
      ::dup2(ends[1], STDOUT_FILENO);
      ::execlp("iox-roudi", "iox-roudi", "--config-file", path.c_str(), nullptr);
      ::_exit(127);
    }
    ::close(ends[1]);
    std::FILE* const output = ::fdopen(ends[0], "r");
    for (std::array<char, 256> line{}; std::strstr(line.data(), "ready") == nullptr;) {
      if (std::fgets(line.data(), line.size(), output) == nullptr) {
        throw std::runtime_error{"iox-roudi did not start"};
      }
    }
  }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    (void)std::signal(SIGCHLD, SIG_IGN);  // It ends the partners, and waits until they are reaped.
    ::kill(pid_, SIGTERM);
    ::waitpid(pid_, nullptr, 0);
    for (int partner = 1; partner <= consumer_count; ++partner) {
      for (const char* end : {"", ".lock"})
        ::unlink(("/tmp/" + runtime_name(partner) + end).c_str());
    }
  }

 private:
  pid_t pid_;
};

void start_daemon(std::string_view name) {
  static std::string_view first_case = name;
  if (name != first_case) throw std::runtime_error{"run one case at a time"};
  static const Daemon daemon;
}

// The first call in a process counts.
void register_process(int process) {
  iox::runtime::PoshRuntime::initRuntime({iox::cxx::TruncateToCapacity, runtime_name(process)});
}

iox::capro::ServiceDescription topic(const char* name) {
  return {"bench", "pool", {iox::cxx::TruncateToCapacity, name}};
}

class Out {
 public:
  explicit Out(const char* name) : publisher_{topic(name)} {}

  template <class T>
  void send(const T& value, std::uint32_t size = sizeof(T)) {
    void* const chunk = publisher_.loan(size).value();
    std::memcpy(chunk, &value, sizeof value);
    publisher_.publish(chunk);
  }

 private:
  iox::popo::UntypedPublisher publisher_;
};

class In {
 public:
  // A subscriber that no WaitSet watches is the faster one to publish to.
  In(const char* name, bool polls) : subscriber_{topic(name)} {
    if (polls) return;
    require(!waits_.emplace()
                 .attachState(subscriber_, iox::popo::SubscriberState::HAS_DATA)
                 .has_error(),
            "attachState");
  }

  template <class T>
  T receive() {
    for (;;) {
      if (const auto chunk = subscriber_.take(); !chunk.has_error()) {
        T value;
        std::memcpy(&value, chunk.value(), sizeof value);
        subscriber_.release(chunk.value());
        return value;
      }
      if (waits_) waits_->wait();
    }
  }

 private:
  iox::popo::UntypedSubscriber subscriber_;
  std::optional<iox::popo::WaitSet<1>> waits_;
};

// The daemon connects the two sides of a topic as each is made.
struct Ports {
  Ports(int process, const char* out_topic, const char* in_topic, bool polls = false) {
    register_process(process);
    out = std::make_unique<Out>(out_topic);
    in = std::make_unique<In>(in_topic, polls);
  }

  void answer() const { out->send(in->receive<std::uint64_t>()); }
  void publish(std::uint64_t number) const { out->send(number, frame_size); }
  [[nodiscard]] std::uint64_t await_answer() const { return in->receive<std::uint64_t>(); }

  std::unique_ptr<Out> out;
  std::unique_ptr<In> in;
};

struct Broadcast {
  static Ports consumer(int index) { return {1 + index, "answers", "frames"}; }
  static Ports producer() { return {0, "frames", "answers"}; }
};

// Google Benchmark calls a case several times, and the partners must serve them all. They are
// left to the daemon, which aborts if it finds them dead.
template <bool polls>
void echo(benchmark::State& state) {
  start_daemon(polls ? "polling" : "blocking");
  [[maybe_unused]] static const auto* const partner = new Partner{[](auto ready) {
    const Ports far_end{1, "back", "out", polls};
    const auto core = polls ? std::make_unique<OnCore>(1) : nullptr;
    ready();
    for (;;) far_end.out->send(far_end.in->receive<Message>());
  }};
  static const Ports near_end{0, "out", "back", polls};
  const auto core = polls ? std::make_unique<OnCore>(0) : nullptr;
  Message message{};
  for (auto _ : state) {
    const std::uint64_t number = ++message.back();
    near_end.out->send(message);
    require(near_end.in->receive<Message>().back() == number, "the echo differs");
  }
}

void frame_to_processes(benchmark::State& state) {
  start_daemon("processes");
  Broadcast broadcast;
  [[maybe_unused]] static const auto* const consumers = new auto{start_consumers(broadcast)};
  static const Ports producer = Broadcast::producer();
  publish_frames(state, producer, [] {});
}

void frame_to_one_thread(benchmark::State& state) {
  start_daemon("one thread");
  frame_in_one_thread<Broadcast>(state);
}

[[maybe_unused]] const bool added = add("round_trip", echo<false>) &&
                                    add("round_trip_polling", echo<true>) &&
                                    add("frame_to_processes", frame_to_processes) &&
                                    add("frame_in_one_thread", frame_to_one_thread);

}  // namespace
}  // namespace bench
