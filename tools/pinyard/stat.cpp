#include <unistd.h>

#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "command.hpp"
#include "output.hpp"
#include "pool/inspect.hpp"

namespace pinyard::tool {
namespace {

using Pools = std::vector<std::pair<std::string, pool::PoolReport>>;  // each under its path

// The path of the file behind a link in /proc, or else that link. A pool's creator has opened the
// file before it had a name, so its link tells only the folder.
std::string path_behind(const std::string& link) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path file = fs::read_symlink(link, error);
  if (fs::equivalent(file, link, error)) return file;
  if (fs::hard_link_count(link, error) == 0) return link;
  for (const fs::directory_entry& entry : fs::directory_iterator{file.parent_path(), error}) {
    if (fs::equivalent(entry, link, error)) return entry.path();
  }
  return link;
}

// A pool that ends meanwhile, or is of a later format, is left out.
Pools pools_of_user() {
  Pools pools;
  for (const std::string& open : pool::pools_of_user().value()) {
    if (auto report = pool::inspect(open)) pools.emplace_back(path_behind(open), *report);
  }
  return pools;
}

Pools pools_meant_by(const std::string& target) {
  std::vector<std::string> paths{target};
  Pools pools;
  if (const auto pid = parse_integer(target)) {
    if (*pid <= 0 || *pid > INT32_MAX) throw std::runtime_error{target + " is no process id"};
    paths = pool::pools_of(static_cast<int>(*pid)).value();
    if (paths.empty()) throw std::runtime_error{"process " + target + " has no shared pool open"};
  } else if (::access(target.c_str(), F_OK) != 0) {
    pools = pools_of_user();
    std::erase_if(pools, [&](const auto& each) { return each.second.name != target; });
    if (!pools.empty()) return pools;
  }
  for (const std::string& path : paths) pools.emplace_back(path, pool::inspect(path).value());
  return pools;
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
                        {"bytes", channel.bytes},
                        {"senders", channel.senders},
                        {"has_receiver", channel.has_receiver}});
  }
  return {{"path", path},
          {"name", report.name.empty() ? Json{} : Json(report.name)},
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
  std::vector<Row> rows = {{"CHANNEL", "SENDERS", "RECEIVER", "QUEUED", "HELD", "OF THE POOL"}};
  for (const auto& channel : report.channels) {
    rows.push_back({channel.name, std::to_string(channel.senders),
                    channel.has_receiver ? "yes" : "no", std::to_string(channel.queued),
                    size_text(channel.bytes), bar(channel.bytes, report.stats.capacity)});
  }
  print_table(rows);
}

void print_pool(const std::string& path, const pool::PoolReport& report) {
  const PoolStats& stats = report.stats;
  print_line(fmt::format("{}: {}, {} heap, {} resident, id {}", path, size_text(stats.capacity),
                         heap_name(report.heap), size_text(report.resident), report.id));
  if (!report.name.empty()) print_line("  named " + report.name);
  print_table({{"used", bar(stats.used, stats.capacity),
                fmt::format("{} in {} block{}", size_text(stats.used), report.blocks,
                            report.blocks == 1 ? "" : "s")},
               {"in transit", bar(stats.in_transit, stats.capacity), size_text(stats.in_transit)}});
  print_line();
  print_members(path, report);
  print_line();
  print_channels(report);
}

void print_list(const Pools& pools) {
  if (pools.empty()) return print_line("This user has no shared pool open.");
  std::vector<Row> rows = {{"NAME", "SIZE", "USED", "MEMBERS", "PATH"}};
  for (const auto& [path, report] : pools) {
    rows.push_back({report.name.empty() ? "-" : report.name, size_text(report.stats.capacity),
                    bar(report.stats.used, report.stats.capacity),
                    std::to_string(report.stats.members), path});
  }
  print_table(rows);
}

class Stat final : public Command {
  CLI::App* declare(CLI::App& program) override {
    CLI::App* stat = program.add_subcommand(
        "stat", "Show a pool's use, members and channels, without joining it");
    stat->add_option("PATH|NAME|PID", target_,
                     "A pool, or a process for all its shared pools; without it, list this user's");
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
    const Pools pools = target_.empty() ? pools_of_user() : pools_meant_by(target_);
    if (json) {
      Json all = Json::array();
      for (const auto& [path, report] : pools) all.push_back(pool_json(path, report));
      return print_json({{"pools", all}}, watch_);
    }
    if (watch_ && ::isatty(STDOUT_FILENO) != 0) std::fputs("\x1b[H\x1b[J", stdout);
    if (target_.empty()) return print_list(pools);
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
