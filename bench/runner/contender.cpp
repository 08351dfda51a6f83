#include "contender.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace bench {
namespace {

namespace fs = std::filesystem;

constexpr const char* seconds_allowed = "90";

class Scratch {
 public:
  Scratch() {
    if (::mkdtemp(folder_.data()) == nullptr) throw std::runtime_error{"cannot make " + folder_};
  }
  ~Scratch() { fs::remove_all(folder_); }
  std::string operator/(const char* name) const { return folder_ + "/" + name; }

 private:
  std::string folder_ = fs::temp_directory_path() / "pinyard-bench-XXXXXX";
};

std::vector<std::string> resolved(std::vector<std::string> command) {
  const fs::path bin = fs::read_symlink("/proc/self/exe").parent_path();
  if (fs::exists(bin / command.at(0))) command[0] = bin / command[0];
  for (std::string& word : command) {
    const std::size_t at = word.find("{bin}");
    if (at == std::string::npos) continue;
    word.replace(at, 5, bin.string());
    if (at == 0 && !fs::exists(word)) throw Absent{"not built"};
  }
  return command;
}

int run_logged(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> argv(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, 1, 2);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (error != 0 || ::waitpid(pid, &status, 0) < 0) throw std::runtime_error{"cannot run timeout"};
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

Sample sample_from(const nlohmann::json& run) {
  if (run.value("error_occurred", false)) throw std::runtime_error{run.value("error_message", "")};
  static const std::map<std::string, double> units{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
  static const std::set<std::string> not_counters{
      "real_time",   "cpu_time",         "iterations",   "threads",
      "repetitions", "repetition_index", "family_index", "per_family_instance_index"};
  Sample sample{run.at("real_time").get<double>() * units.at(run.at("time_unit"))};
  for (const auto& item : run.items()) {
    if (item.value().is_number() && !not_counters.contains(item.key())) {
      sample.counters[item.key()] = item.value();
    }
  }
  return sample;
}

}  // namespace

Sample measure(const Contender& contender, const std::string& benchmark, double seconds) {
  const Scratch scratch;
  std::vector<std::string> command = resolved(contender.command);
  command.insert(command.begin(), {"timeout", "-k", "5", seconds_allowed});
  command.push_back(
      fmt::format("--benchmark_filter=^{}(/(real_time|manual_time|process_time|[a-z_]+:[0-9.]+))*$",
                  benchmark));
  command.push_back(fmt::format("--benchmark_min_time={}", seconds));
  command.push_back("--benchmark_out=" + scratch / "out.json");

  const int status = run_logged(command, scratch / "log");
  const std::string log = text_of(scratch / "log");
  if (status == 127) throw Absent{"not built"};
  if (log.find("Failed to match any benchmarks") != std::string::npos) throw Absent{"no such case"};
  if (status == 124) throw std::runtime_error{fmt::format("no end in {} s", seconds_allowed)};
  if (status != 0) throw std::runtime_error{fmt::format("exit status {}\n{}", status, log)};
  const auto report = nlohmann::json::parse(text_of(scratch / "out.json"));
  return sample_from(report.at("benchmarks").at(0));
}

}  // namespace bench
