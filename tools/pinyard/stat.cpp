#include <unistd.h>

#include <thread>

#include "base/text.hpp"
#include "command.hpp"
#include "output.hpp"
#include "pool/inspect.hpp"

namespace pinyard::tool {
namespace {

std::vector<std::string> pool_paths(const std::string& target) {
  const auto pid = parse_integer(target);
  if (!pid) return {target};
  if (*pid <= 0 || *pid > INT32_MAX) throw std::runtime_error{target + " is no process id"};
  std::vector<std::string> paths = pool::pools_of(static_cast<int>(*pid)).value();
  if (paths.empty()) throw std::runtime_error{"process " + target + " has no shared pool open"};
  return paths;
}

std::string heap_name(Heap heap) {
  return heap == Heap::slab ? "slab" : heap == Heap::bump ? "bump" : "range";
}

Json pool_json(const std::string& path, const pool::PoolReport& report) {
  Json members = Json::array();
  for (const auto& member : report.members) {
    members.push_back({{"slot", member.slot},
                       {"pid", member.pid},
                       {"alive", member.alive},
                       {"blocks", member.blocks},
                       {"bytes", member.bytes}});
  }
  Json channels = Json::array();
  for (const auto& channel : report.channels) {
    channels.push_back({{"name", channel.name},
                        {"queued", channel.queued},
                        {"capacity", channel.capacity},
                        {"senders", channel.senders},
                        {"has_receiver", channel.has_receiver}});
  }
  return {{"path", path},
          {"id", report.id},
          {"format", report.format},
          {"heap", heap_name(report.heap)},
          {"capacity", report.stats.capacity},
          {"used", report.stats.used},
          {"in_transit", report.stats.in_transit},
          {"blocks", report.blocks},
          {"resident", report.resident},
          {"members", members},
          {"channels", channels}};
}

void print_members(const std::string& path, const pool::PoolReport& report) {
  if (report.members.empty()) return print_line("  no members");
  std::vector<Row> rows = {{"MEMBER", "PID", "STATE", "BLOCKS", "HELD", "OF THE POOL"}};
  std::uint64_t stranded = 0;
  for (const auto& member : report.members) {
    rows.push_back({std::to_string(member.slot), std::to_string(member.pid),
                    member.alive ? "alive" : "dead", std::to_string(member.blocks),
                    size_text(member.bytes), bar(member.bytes, report.stats.capacity)});
    if (!member.alive) stranded += member.bytes;
  }
  print_table(rows);
  if (stranded == 0) return;
  print_line(fmt::format("  Dead members hold {}; `pinyard reclaim {}` frees it.",
                         size_text(stranded), path));
}

void print_channels(const pool::PoolReport& report) {
  if (report.channels.empty()) return print_line("  no channels");
  std::vector<Row> rows = {{"CHANNEL", "SENDERS", "RECEIVER", "QUEUED", "OF ITS ROOM"}};
  for (const auto& channel : report.channels) {
    rows.push_back({channel.name, std::to_string(channel.senders),
                    channel.has_receiver ? "yes" : "no", std::to_string(channel.queued),
                    bar(channel.queued, channel.capacity)});
  }
  print_table(rows);
}

void print_pool(const std::string& path, const pool::PoolReport& report) {
  const PoolStats& stats = report.stats;
  print_line(fmt::format("{}: {}, {} heap, {} resident, id {}", path, size_text(stats.capacity),
                         heap_name(report.heap), size_text(report.resident), report.id));
  print_table({{"used", bar(stats.used, stats.capacity),
                fmt::format("{} in {} block{}", size_text(stats.used), report.blocks,
                            report.blocks == 1 ? "" : "s")},
               {"in transit", bar(stats.in_transit, stats.capacity), size_text(stats.in_transit)}});
  print_line();
  print_members(path, report);
  print_line();
  print_channels(report);
}

class Stat final : public Command {
  CLI::App* declare(CLI::App& program) override {
    CLI::App* stat = program.add_subcommand(
        "stat", "Show a pool's use, members and channels, without joining it");
    stat->add_option("PATH|PID", target_, "A pool's file, or a process for all its shared pools")
        ->required();
    stat->add_flag("-w,--watch", watch_, "Show it again and again");
    stat->add_option("--interval", interval_, "Seconds between two views (1); implies --watch")
        ->check(CLI::Range(0.01, 86400.0));
    stat->add_option("--count", count_, "Stop after this many views; implies --watch")
        ->check(CLI::Range(1, INT32_MAX));
    return stat;
  }

  int run(bool json) override {
    watch_ = watch_ || count_ > 0 || interval_ > 0;
    for (std::int64_t shown = 1;; ++shown) {
      show(json);
      flush_output();
      if (!watch_ || shown == count_) return exit_success;
      std::this_thread::sleep_for(std::chrono::duration<double>{interval_ > 0 ? interval_ : 1});
    }
  }

  void show(bool json) const {
    std::vector<std::pair<std::string, pool::PoolReport>> pools;
    for (const std::string& path : pool_paths(target_)) {
      pools.emplace_back(path, pool::inspect(path).value());
    }
    if (json) {
      Json all = Json::array();
      for (const auto& [path, report] : pools) all.push_back(pool_json(path, report));
      return print_json({{"pools", all}}, watch_);
    }
    if (watch_ && ::isatty(STDOUT_FILENO) != 0) std::fputs("\x1b[H\x1b[J", stdout);
    for (const auto& [path, report] : pools) {
      print_pool(path, report);
      if (watch_ || &path != &pools.back().first) print_line();
    }
  }

  std::string target_;
  bool watch_ = false;
  double interval_ = 0;
  int count_ = 0;
};

}  // namespace

Command& stat_command() {
  static Stat command;
  return command;
}

}  // namespace pinyard::tool
