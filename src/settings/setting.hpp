// Settings: declared once, in the header of their area, and read with one load. Nothing here takes
// a lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard::settings {

enum class Type : std::uint8_t { flag, number, size, choice, text, cores };
enum class Source : std::uint8_t { built_in, file, environment, configure };

struct Declaration {
  std::string_view key;      // "xpmem.log_align"
  std::string_view initial;  // the default, as a user would type it
  std::uint64_t min = 0;     // of a number or a size
  std::uint64_t max = UINT64_MAX;
  std::string_view choices = {};  // "off|error|warning", in the order of the enum
  std::string_view help;          // whole sentences, for docs/settings.md and `pinyard info`
};

// Never changed or freed once it is published.
struct Value {
  std::uint64_t number = 0;
  std::string text;  // in its plain spelling, for every type
  Source source = Source::built_in;
  std::string origin;   // the variable, or the file and line
  std::string problem;  // why what the user gave was refused; the default then stands
  const Value* replaced = nullptr;
};

class Setting {
 public:
  constexpr Setting(Type type, const Declaration& declaration) noexcept
      : type_{type}, declaration_{declaration} {}

  Type type() const noexcept { return type_; }
  const Declaration& declaration() const noexcept { return declaration_; }
  std::string variable() const;  // "PINYARD_XPMEM_LOG_ALIGN"
  std::string allowed() const;   // "a whole number from 12 to 25"
  Result<Value> parse(std::string_view text) const;

  // The first read in a process loads the environment and the file, which allocates.
  const Value& value() const noexcept {
    // Pairs with the releases in publish_first() and publish().
    const Value* value = value_.load(std::memory_order_acquire);
    return value != nullptr ? *value : load_value();
  }

  void publish_first(Value value);  // does nothing if there is one already
  void publish(Value value);

 private:
  [[gnu::cold]] const Value& load_value() const noexcept;

  Type type_;
  Declaration declaration_;
  std::atomic<const Value*> value_{nullptr};
};

template <Type kind, class T>
class Typed : public Setting {
 public:
  constexpr explicit Typed(const Declaration& declaration) noexcept : Setting{kind, declaration} {}

  T get() const noexcept {
    if constexpr (std::is_same_v<T, std::string_view>) {
      return value().text;
    } else {
      return static_cast<T>(value().number);
    }
  }
};

using List = std::initializer_list<Setting*>;  // the settings of one area

using Flag = Typed<Type::flag, bool>;
using Number = Typed<Type::number, std::uint64_t>;
using Bytes = Typed<Type::size, std::size_t>;
using Text = Typed<Type::text, std::string_view>;  // the view stays valid for ever
using Cores = Typed<Type::cores, std::string_view>;
template <class Enum>
using Choice = Typed<Type::choice, Enum>;

// Loads the environment and the file, once, and fails while they hold a mistake. Whatever makes a
// cache, a pool or an endpoint calls this first, so that no mistake is silently ignored.
Result<void> check() noexcept;

}  // namespace pinyard::settings
