#include "settings/setting.hpp"

#include <algorithm>
#include <memory>
#include <optional>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"

namespace pinyard::settings {
namespace {

constexpr std::size_t max_text_size = 4096;

// Unlike Size, which rounds, this reads back as the same number.
std::string exact_size(std::uint64_t bytes) {
  constexpr std::string_view units[] = {"", " KiB", " MiB", " GiB", " TiB"};
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % KiB == 0 && unit + 1 < std::size(units); ++unit) bytes /= KiB;
  return concat(bytes, units[unit]);
}

std::string spelling(Type type, const Declaration& declaration, std::uint64_t number) {
  switch (type) {
    case Type::flag: return number != 0 ? "true" : "false";
    case Type::size: return exact_size(number);
    case Type::choice: return std::string{split_list(declaration.choices, "|")[number]};
    default: return concat(number);
  }
}

std::optional<std::uint64_t> number_in(Type type, const Declaration& declaration,
                                       std::string_view text) {
  if (type == Type::flag) {
    if (const auto flag = parse_flag(text)) return *flag;
  } else if (type == Type::size) {
    if (const auto size = parse_size(text)) return *size;
  } else if (type == Type::number) {
    if (const auto number = parse_integer(text); number && *number >= 0) return *number;
  } else {
    const auto choices = split_list(declaration.choices, "|");
    const auto chosen = std::find(choices.begin(), choices.end(), canonical_word(text));
    if (chosen != choices.end()) return chosen - choices.begin();
  }
  return std::nullopt;
}

}  // namespace

std::string Setting::variable() const {
  std::string name = "PINYARD_";
  for (const char c : declaration_.key) {
    name += c == '.' ? '_' : c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  }
  return name;
}

std::string Setting::allowed() const {
  if (type_ == Type::flag) return "true or false";
  if (type_ == Type::choice) return list_of(split_list(declaration_.choices, "|"));
  if (type_ == Type::cores) return "a list of cores, such as 0-3,8";
  if (type_ == Type::text) return concat("text of at most ", max_text_size, " bytes");

  std::string what = type_ == Type::size ? "a size" : "a whole number";
  const std::string min = spelling(type_, declaration_, declaration_.min);
  if (declaration_.max != UINT64_MAX) {
    return concat(what, " from ", min, " to ", spelling(type_, declaration_, declaration_.max));
  }
  if (declaration_.min != 0) return concat(what, " of ", min, " or more");
  return type_ == Type::size ? "a size, such as 64K or 1.5 GiB" : "a whole number of 0 or more";
}

Result<Value> Setting::parse(std::string_view text) const {
  if (type_ == Type::text) {
    if (text.size() <= max_text_size) return Value{.text = std::string{text}};
  } else if (type_ == Type::cores) {
    if (text.size() <= max_text_size && parse_cores(text)) return Value{.text = std::string{text}};
  } else if (const auto number = number_in(type_, declaration_, text)) {
    if (*number >= declaration_.min && *number <= declaration_.max) {
      return Value{.number = *number, .text = spelling(type_, declaration_, *number)};
    }
  }
  return fail(Errc::invalid, declaration_.key, " must be ", allowed(), ", not ", Quoted{text});
}

void Setting::publish_first(Value value) {
  const auto* fresh = new Value{std::move(value)};
  const Value* none = nullptr;
  if (!value_.compare_exchange_strong(none, fresh, std::memory_order_acq_rel)) delete fresh;
}

void Setting::publish(Value value) {
  // Old values are kept for their readers, so repeating one must cost nothing.
  const Value& current = this->value();
  if (current.source == value.source && current.text == value.text) return;

  auto* fresh = new Value{std::move(value)};
  fresh->replaced = &current;
  while (!value_.compare_exchange_weak(fresh->replaced, fresh, std::memory_order_acq_rel)) {
  }
}

}  // namespace pinyard::settings
