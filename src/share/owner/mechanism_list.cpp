#include "share/owner/mechanism_list.hpp"

#include <algorithm>

#include "base/lifetime.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "component/registry.hpp"
#include "share/owner/sessions.hpp"

namespace pinyard::share {
namespace {

using component::Mechanism;

constexpr std::size_t max_list_size = 1024;

// "cma,relay" names the only ones; in "^xpmem,cma" the caret excludes all that follow it.
class Selection {
 public:
  static Result<Selection> parse(std::string_view list) {
    if (list.size() > max_list_size) {
      return fail(Errc::invalid, "the list of mechanisms is longer than ", max_list_size, " bytes");
    }
    Selection selection;
    auto* names = &selection.included_;
    for (std::string_view name : split_list(unquoted(trimmed(list)), ", \t")) {
      if (name.starts_with('^')) {
        names = &selection.excluded_;
        name.remove_prefix(1);
      }
      if (name.empty()) continue;
      const auto mechanism = component::find<Mechanism>(name);
      PINYARD_TRY(mechanism);
      names->push_back(*mechanism);
    }
    return selection;
  }

  bool allows(const Mechanism* mechanism) const noexcept {
    return (included_.empty() || std::ranges::count(included_, mechanism) != 0) &&
           std::ranges::count(excluded_, mechanism) == 0;
  }

 private:
  std::vector<const Mechanism*> included_;
  std::vector<const Mechanism*> excluded_;
};

}  // namespace

Result<void> check_mechanism_list(std::string_view list) {
  PINYARD_TRY(Selection::parse(list));
  return {};
}

void MechanismList::Entry::notify(component::CacheKey key) noexcept {
  sessions_.notify(index, key);
}

Result<void> MechanismList::fill(std::string_view list, Sessions& sessions) {
  const auto selection = Selection::parse(list);
  PINYARD_TRY(selection);
  for (Mechanism* mechanism : component::all<Mechanism>()) {
    const Result<void> taken = selection->allows(mechanism)
                                   ? add(*mechanism, sessions)
                                   : Error::literal(Errc::unsupported, "this side's list omits it");
    if (taken) continue;
    log::write(log::Level::info, "share: ", mechanism->name(),
               " is off: ", taken.error().message());
    absent_.add(mechanism->name(), taken.error());
  }
  if (entries_.empty()) return fail(absent_.code(), "no mechanism can run here", absent_.text());
  return {};
}

Result<void> MechanismList::add(Mechanism& mechanism, Sessions& sessions) {
  if (entries_.size() == max_mechanisms) {
    return fail(Errc::exhausted, "an endpoint takes ", max_mechanisms, " mechanisms at most");
  }
  auto use = component::Use<Mechanism>::open(mechanism);
  PINYARD_TRY(use);
  Entry& entry = entries_.emplace_back(sessions, static_cast<MechanismIndex>(entries_.size()),
                                       std::move(*use));
  AtScopeEnd undo{[this] { entries_.pop_back(); }};

  const os::StandardFdsReserved reserved;  // a driver opens its devices
  auto exporter = mechanism.make_exporter(entry);
  PINYARD_TRY(exporter);
  entry.exporter = std::move(*exporter);
  undo.dismiss();
  return {};
}

}  // namespace pinyard::share
