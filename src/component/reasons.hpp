// Why mechanisms are off, kept so that an Error can say it.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"

namespace pinyard::component {

class Reasons {
 public:
  // `mechanism` lives as long as the process.
  [[gnu::cold]] void add(std::string_view mechanism, Error error) {
    reasons_.push_back({mechanism, std::move(error)});
  }

  const Error* find(std::string_view mechanism) const noexcept {
    for (const Reason& reason : reasons_) {
      if (reason.mechanism == mechanism) return &reason.error;
    }
    return nullptr;
  }

  // For a call that no mechanism could serve. A shortage passes, so a retry may succeed.
  Errc code() const noexcept {
    for (const Reason& reason : reasons_) {
      const Error& why = reason.error;
      if (why.code() == Errc::exhausted || why.native() == ENOMEM) return Errc::exhausted;
    }
    return Errc::unsupported;
  }

  // " [cma: why] [relay: why]"
  std::string text() const {
    std::string all;
    for (const Reason& reason : reasons_) {
      all += concat(" [", reason.mechanism, ": ", reason.error.message(), "]");
    }
    return all;
  }

 private:
  struct Reason {
    std::string_view mechanism;
    Error error;
  };
  std::vector<Reason> reasons_;
};

}  // namespace pinyard::component
