#include "api/description.hpp"
#include "command.hpp"
#include "doctor/partner.hpp"
#include "doctor/trial.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

Finding try_settings() {
  const api::Description found = api::describe_without_queries();
  if (!found.errors.empty()) return {Verdict::off, found.errors.front()};
  for (const auto* warnings : {&found.refused_plugins, &found.warnings}) {
    if (warnings->empty()) continue;
    return {Verdict::limited, warnings->front(), "what is named there has no effect"};
  }
  return {Verdict::works,
          found.settings_file ? "read " + *found.settings_file : "no settings file"};
}

std::vector<Trial> all_trials() {
  std::vector<Trial> trials = {{"settings", "", try_settings,
                                "making a cache, a pool or an endpoint fails",
                                "Correct it; `pinyard info` lists each setting and each mistake."}};
  // The other trials would repeat a mistake in the settings.
  if (!api::describe_without_queries().errors.empty()) return trials;
  for (const auto& group : {register_trials(), allocate_trials(), share_trials()}) {
    trials.insert(trials.end(), group.begin(), group.end());
  }
  return trials;
}

Finding attempt_apart(const Trial& trial) try {
  const Partner partner{[&](const Line& parent) {
    const Finding found = trial.attempt();
    for (const auto& part :
         {std::to_string(static_cast<int>(found.verdict)), found.detail, found.cost, found.cure}) {
      parent.send(part);
    }
  }};
  return {static_cast<Verdict>(std::stoi(partner.receive())), partner.receive(), partner.receive(),
          partner.receive()};
} catch (const std::exception& error) {
  return {Verdict::off, error.what()};
}

Json outcome_of(const Trial& trial) {
  constexpr const char* verdicts[] = {"works", "limited", "off"};
  const Finding found = attempt_apart(trial);
  Json outcome = {{"name", trial.name},
                  {"verdict", verdicts[static_cast<int>(found.verdict)]},
                  {"detail", found.detail}};
  if (found.verdict != Verdict::works) {
    outcome["cost"] = found.cost.empty() ? trial.cost : found.cost;
    outcome["cure"] = found.cure.empty() ? trial.cure : found.cure;
  }
  return outcome;
}

void print_outcome(const Json& outcome) {
  const auto field = [&](const char* key) { return outcome[key].get<std::string>(); };
  const std::string lead = fmt::format("{:<8} {:<14} ", field("verdict"), field("name"));
  print_wrapped(lead, field("detail"));
  if (!outcome.contains("cure")) return;
  print_wrapped(fmt::format("{:>{}}", "cost: ", lead.size()), field("cost"));
  print_wrapped(fmt::format("{:>{}}", "cure: ", lead.size()), field("cure"));
}

class Doctor final : public Command {
  CLI::App* declare(CLI::App& program) override {
    return program.add_subcommand(
        "doctor", "Try each feature for real, and give the cure for what is missing");
  }

  int run(bool json) override {
    Json verbs = {{"register", false}, {"allocate", false}, {"share", false}};
    Json outcomes = Json::array();
    for (const Trial& trial : all_trials()) {
      outcomes.push_back(outcome_of(trial));
      if (!trial.verb.empty() && outcomes.back()["verdict"] != "off") verbs[trial.verb] = true;
      if (!json) print_outcome(outcomes.back());
    }

    std::string broken;
    for (const auto& verb : verbs.items()) {
      if (!verb.value()) broken += (broken.empty() ? "" : ", ") + verb.key();
    }
    if (json) {
      print_json({{"verbs", verbs}, {"trials", outcomes}});
    } else {
      print_line();
      print_line(broken.empty() ? "Register, Allocate and Share all work here."
                                : "Not working here: " + broken + ".");
    }
    return broken.empty() ? exit_success : exit_failure;
  }
};

}  // namespace

Command& doctor_command() {
  static Doctor command;
  return command;
}

}  // namespace pinyard::tool
