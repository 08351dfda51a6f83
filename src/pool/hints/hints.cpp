#include <pinyard/detail/hints.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <optional>

#include "base/assignments.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "pool/hints/topology.hpp"

namespace pinyard::pool {
namespace {

constexpr std::size_t longest_hints = 8192;
constexpr std::array<std::string_view, 12> hint_keys{
    "size",   "shared", "path", "page_size",      "node", "heap",
    "memory", "device", "near", "high_bandwidth", "name", "elastic"};
// In the order of their enumerators.
constexpr std::array<std::string_view, 4> heap_hints{"automatic", "slab", "range", "bump"};
constexpr std::array<std::string_view, 4> memory_hints{"host", "mmio", "cuda", "cuda_managed"};

struct Hints {
  PoolOptions options;
  Placement placement;
};

Result<std::size_t> position_among(std::string_view text, std::span<const std::string_view> known) {
  const std::string word = canonical_word(text);
  const auto found = std::find(known.begin(), known.end(), word);
  if (found != known.end()) return static_cast<std::size_t>(found - known.begin());
  return fail(Errc::invalid, Quoted{text}, " is unknown; did you mean ", nearest_word(word, known),
              "? Use ", list_of(known));
}

Result<int> parse_ordinal(std::string_view text, int lowest) {
  auto number = parse_integer(text);
  PINYARD_TRY(number);
  if (*number >= lowest && *number <= INT_MAX) return static_cast<int>(*number);
  return fail(Errc::invalid, *number, " is not between ", lowest, " and ", INT_MAX);
}

template <class Field, class Value>
Result<void> store_hint(Field& field, Result<Value> parsed) {
  PINYARD_TRY(parsed);
  field = static_cast<Field>(*parsed);
  return {};
}

// A flag alone means yes.
Result<void> apply_hint(Hints& hints, std::string_view key, std::optional<std::string_view> given) {
  PoolOptions& options = hints.options;
  if (key == "shared") return store_hint(options.shared, parse_flag(given.value_or("yes")));
  if (key == "elastic") return store_hint(options.elastic, parse_flag(given.value_or("yes")));
  if (key == "high_bandwidth") {
    return store_hint(hints.placement.high_bandwidth, parse_flag(given.value_or("yes")));
  }
  const std::string_view value = given.value_or("");
  if (value.empty()) return fail(Errc::invalid, "it needs a value, as in ", key, "=VALUE");
  if (key == "size") return store_hint(options.size, parse_size(value));
  if (key == "page_size") return store_hint(options.page_size, parse_size(value));
  if (key == "node") return store_hint(options.node, parse_ordinal(value, -1));
  if (key == "device") return store_hint(options.device, parse_ordinal(value, 0));
  if (key == "memory") return store_hint(options.memory, position_among(value, memory_hints));
  if (key == "heap") {
    const bool shortened = canonical_word(value) == "auto";
    return store_hint(options.heap, position_among(shortened ? "automatic" : value, heap_hints));
  }
  (key == "path" ? options.path : key == "name" ? options.name : hints.placement.near) = value;
  return {};
}

Result<Hints> read_hints(std::string_view text) {
  Hints hints;
  std::map<std::string_view, std::optional<std::string_view>> seen;
  for (std::string_view line; !line.empty() || !text.empty();) {
    if (line.empty()) line = take_line(text);
    const auto hint = take_assignment(line, hint_keys);
    if (!hint) return with_context(hint.error(), "the hints");
    if (hint->key.empty()) continue;
    const auto position = position_among(hint->key, hint_keys);
    if (!position) return fail(Errc::invalid, "the hint ", position.error().message());
    const std::string_view key = hint_keys[*position];
    const std::optional<std::string_view> value = hint->value;
    if (seen.emplace(key, value).first->second != value) {
      return fail(Errc::invalid, "the hint ", key, " is given twice, with different values");
    }
    if (auto applied = apply_hint(hints, key, value); !applied) {
      return with_context(applied.error(), "the hint ", key);
    }
  }
  return hints;
}

Result<PoolOptions> options_from(std::string_view text) {
  if (text.size() > longest_hints) {
    return fail(Errc::invalid, "hints of ", text.size(), " bytes exceed the limit of ",
                longest_hints);
  }
  auto hints = read_hints(text);
  PINYARD_TRY(hints);
  auto [options, placement] = *hints;
  if (placement.near.empty() && !placement.high_bandwidth) return options;
  if (options.node != -1) {
    return Error::literal(Errc::invalid, "near and high_bandwidth choose the node; leave node out");
  }
  PINYARD_TRY(store_hint(options.node, choose_node(placement)));
  return options;
}

}  // namespace
}  // namespace pinyard::pool

namespace pinyard {

Result<PoolOptions> detail::parse_hints(std::string_view text) noexcept {
  return guarded([text] { return pool::options_from(text); });
}

Result<Pool> Pool::from_hints(std::string_view hints) noexcept {
  auto options = detail::parse_hints(hints);
  PINYARD_TRY(options);
  return create(*options);
}

}  // namespace pinyard
