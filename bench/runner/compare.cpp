// Runs the cases of suite files, pinyard and its peers in turn, and prints medians and ratios.
//
// A suite file holds one suite, or an array of them:
//   {"title": "...",
//    "contenders": [{"name": "pinyard", "command": ["program"]}, {"name": "Peer", ...}],
//    "cases": [{"benchmark": "name", "title": "...", "targets": {"Peer": 2.5}, "peers": ["Peer"]}]}
// The first contender is ours. A ratio is a peer's time over ours, so above 1 we are faster.
// A case whose target lies within the noise adds "slices": N, for N times the rounds, each shorter.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <optional>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "contender.hpp"

namespace bench {
namespace {

using nlohmann::json;

struct Options {
  std::vector<std::string> suite_files;
  std::string only;
  std::string json_file;
  int rounds = 7;
  double seconds = 0.1;
};

struct Entry {
  Contender contender;
  std::vector<Sample> samples;  // one for each round
  std::string excuse;
  bool failed = false;
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

template <class Of>
double median_over(const Entry& entry, Of of) {
  std::vector<double> values(entry.samples.size());
  for (std::size_t round = 0; round < values.size(); ++round) values[round] = of(round);
  return median(values);
}

std::string duration_text(double nanoseconds) {
  if (nanoseconds >= 1e6) return fmt::format("{:.2f} ms", nanoseconds / 1e6);
  if (nanoseconds >= 1e3) return fmt::format("{:.2f} us", nanoseconds / 1e3);
  return fmt::format("{:.2f} ns", nanoseconds);
}

std::vector<Entry> entries_for(const json& suite, const json& test) {
  const auto peers = test.value("peers", std::vector<std::string>{});
  std::vector<Entry> entries;
  for (const json& contender : suite.at("contenders")) {
    const std::string name = contender.at("name");
    if (entries.empty() || !test.contains("peers") ||
        std::count(peers.begin(), peers.end(), name) != 0) {
      entries.push_back({{name, contender.at("command")}});
    }
  }
  return entries;
}

// Each round starts with another contender, so that none always follows the same one.
void run_rounds(std::vector<Entry>& entries, const json& test, const Options& options) {
  const int slices = test.value("slices", 1);
  for (int round = 0; round < options.rounds * slices; ++round) {
    for (std::size_t turn = 0; turn < entries.size(); ++turn) {
      Entry& entry = entries[(turn + round) % entries.size()];
      if (!entry.excuse.empty()) continue;
      try {
        entry.samples.push_back(
            measure(entry.contender, test.at("benchmark"), options.seconds / slices));
      } catch (const Absent& absent) {
        entry.excuse = fmt::format("skipped: {}", absent.what());
      } catch (const std::exception& failure) {
        entry.excuse = fmt::format("failed: {}", failure.what());
        entry.failed = true;
      }
    }
  }
}

json summarize(const Entry& entry, const Entry& ours, const json& targets) {
  json result{{"name", entry.contender.name}};
  if (!entry.excuse.empty()) return result.push_back({"excuse", entry.excuse}), result;
  result["nanoseconds"] = median_over(entry, [&](auto i) { return entry.samples[i].nanoseconds; });
  result["counters"] = json::object();
  for (const auto& counter : entry.samples[0].counters) {
    result["counters"][counter.first] =
        median_over(entry, [&](auto i) { return entry.samples[i].counters.at(counter.first); });
  }
  if (&entry == &ours || !ours.excuse.empty()) return result;
  // Within a round, since the machine's speed drifts between rounds.
  result["ratio"] = median_over(
      entry, [&](auto i) { return entry.samples[i].nanoseconds / ours.samples[i].nanoseconds; });
  if (targets.contains(entry.contender.name)) result["target"] = targets[entry.contender.name];
  return result;
}

void print_result(const json& result) {
  std::string line = fmt::format("    {:<28}", result["name"].get<std::string>());
  if (result.contains("excuse"))
    return fmt::print("{}{}\n", line, result["excuse"].get<std::string>());
  line += fmt::format("{:>11}", duration_text(result["nanoseconds"]));
  if (result.contains("ratio")) line += fmt::format("{:>9.2f}x", result["ratio"].get<double>());
  if (result.contains("target")) {
    line += fmt::format("  target {:.3g}x {}", result["target"].get<double>(),
                        result["ratio"] >= result["target"] ? "met" : "MISSED");
  }
  for (const auto& counter : result["counters"].items()) {
    line += fmt::format("  {} {:.4g}", counter.key(), counter.value().get<double>());
  }
  fmt::print("{}\n", line);
}

// False if one of our own benchmarks failed.
bool run_suite(const json& suite, const Options& options, json& report) {
  bool sound = true;
  std::optional<std::string> heading = suite.at("title");
  for (const json& test : suite.at("cases")) {
    const std::string benchmark = test.at("benchmark");
    const std::string title = test.value("title", benchmark);
    const std::string names = fmt::format("{}\n{}\n{}", suite.value("title", ""), title, benchmark);
    if (names.find(options.only) == std::string::npos) continue;
    if (heading) fmt::print("\n{}\n", *std::exchange(heading, {}));
    fmt::print("  {}\n", title);

    std::vector<Entry> entries = entries_for(suite, test);
    run_rounds(entries, test, options);
    json results = json::array();
    for (const Entry& entry : entries) {
      results.push_back(summarize(entry, entries[0], test.value("targets", json::object())));
      print_result(results.back());
    }
    std::fflush(stdout);
    report.push_back({{"suite", suite["title"]},
                      {"benchmark", benchmark},
                      {"title", title},
                      {"results", results}});
    sound = sound && !entries[0].failed;
  }
  return sound;
}

Options parse_options(const std::vector<std::string>& words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with("-")) {
      options.suite_files.push_back(word);
    } else if (word == "--only" && ++i < words.size()) {
      options.only = words[i];
    } else if (word == "--json" && ++i < words.size()) {
      options.json_file = words[i];
    } else if (word == "--rounds" && ++i < words.size()) {
      options.rounds = std::atoi(words[i].c_str());
    } else if (word == "--seconds" && ++i < words.size()) {
      options.seconds = std::atof(words[i].c_str());
    } else {
      return {};
    }
  }
  return options;
}

int compare(const Options& options) {
  if (options.suite_files.empty() || options.rounds < 1 || options.seconds <= 0) {
    fmt::print(stderr,
               "usage: bench_compare SUITE.json... [--only TEXT] [--rounds N] [--seconds S] "
               "[--json FILE]\n");
    return 2;
  }
  json report = json::array();
  bool sound = true;
  for (const std::string& file : options.suite_files) {
    const json suites = json::parse(std::ifstream{file});
    for (const json& suite : suites.is_array() ? suites : json::array({suites})) {
      sound = run_suite(suite, options, report) && sound;
    }
  }
  if (report.empty()) throw std::runtime_error{"no case matches " + options.only};
  if (!options.json_file.empty()) std::ofstream{options.json_file} << report.dump(1) << '\n';
  return sound ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::compare(bench::parse_options({argv + 1, argv + argc}));
  } catch (const std::exception& failure) {
    fmt::print(stderr, "bench_compare: {}\n", failure.what());
    return 1;
  }
}
