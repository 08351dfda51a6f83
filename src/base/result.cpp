#include <pinyard/result.hpp>

#include <cstdlib>
#include <cstring>

namespace pinyard {

std::string_view to_string(Errc code) noexcept {
  switch (code) {
    case Errc::invalid: return "invalid";
    case Errc::exhausted: return "exhausted";
    case Errc::unsupported: return "unsupported";
    case Errc::denied: return "denied";
    case Errc::busy: return "busy";
    case Errc::stale: return "stale";
    case Errc::gone: return "gone";
    case Errc::corrupt: return "corrupt";
    case Errc::interrupted: return "interrupted";
    case Errc::forked: return "forked";
    case Errc::timed_out: return "timed_out";
    case Errc::system: return "system";
  }
  return "unknown";
}

Error::Error(Errc code, std::string_view message, int native) noexcept
    : Error{code, native, to_string(code).data()} {
  auto* text = static_cast<char*>(std::malloc(message.size() + 1));
  if (text == nullptr) return;
  text[message.copy(text, message.size())] = '\0';
  text_ = text;
  owned_ = true;
}

Error::Error(const Error& other) noexcept : Error{other.code(), other.native_, other.text_} {
  if (other.owned_) *this = Error{other.code(), other.message(), other.native_};
}

void Error::free_text(const char* text) noexcept { std::free(const_cast<char*>(text)); }

const char* BadResultAccess::what() const noexcept { return error_.message().data(); }

void detail::throw_bad_result(const Error& error) { throw BadResultAccess{error}; }

}  // namespace pinyard
