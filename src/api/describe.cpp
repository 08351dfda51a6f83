// describe(): the description as JSON. The core links no JSON library.
#include <pinyard/process.hpp>

#include "api/description.hpp"
#include "base/cancellation.hpp"
#include "base/format.hpp"
#include "base/utf8.hpp"

namespace pinyard::api {
namespace {

using Json = std::string;

// Controls are escaped, and bytes that are not UTF-8 are replaced.
Json as_json(std::string_view text) {
  Json json = "\"";
  while (!text.empty()) {
    const std::string_view rest = text;
    const char32_t code = take_utf8(text).value_or(0xfffd);
    if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0xfffd) {
      json += "\\u" + concat(Hex{0x10000 + code}).substr(3);
    } else {
      if (code == '"' || code == '\\') json += '\\';
      json += rest.substr(0, rest.size() - text.size());
    }
  }
  return json + '"';
}

Json as_json(const std::string& text) { return as_json(std::string_view{text}); }
Json as_json(const std::optional<std::string>& text) { return text ? as_json(*text) : "null"; }
Json as_json(bool flag) { return flag ? "true" : "false"; }
Json as_json(int number) { return concat(number); }

template <class Item>
Json as_json(const std::vector<Item>& items);

template <class Object>
Json as_json(const Object& object) {
  Json json;
  object.fields([&](std::string_view key, const auto& value) {
    json += concat(json.empty() ? "" : ",", as_json(key), ":", as_json(value));
  });
  return "{" + json + "}";
}

template <class Item>
Json as_json(const std::vector<Item>& items) {
  Json json;
  for (const Item& item : items) json += concat(json.empty() ? "" : ",", as_json(item));
  return "[" + json + "]";
}

}  // namespace
}  // namespace pinyard::api

std::string pinyard::describe() try {
  const CancelDeferred deferred;
  return api::as_json(api::describe_process());
} catch (const std::bad_alloc&) {
  return {};
}
