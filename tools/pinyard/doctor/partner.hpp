// A forked process, and the messages between it and its parent. Failures throw.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include <pinyard/buffer.hpp>

#include "os/descriptor.hpp"

namespace pinyard::tool {

class Line {
 public:
  explicit Line(os::Descriptor socket = {}) : socket_{std::move(socket)} {}

  void send(std::string_view message) const { send_tagged('+', message); }
  void send(Wire bytes) const {
    send(std::string_view{reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  // Throws what the other side threw, or that it died or fell silent.
  std::string receive() const;

 private:
  friend class Partner;
  void send_tagged(char tag, std::string_view message) const;

  os::Descriptor socket_;
};

inline Wire wire_of(const std::string& message) { return std::as_bytes(std::span{message}); }

// A driver that crashes or hangs takes only this process with it.
class Partner : public Line {
 public:
  explicit Partner(const std::function<void(const Line&)>& body);
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  ~Partner();

 private:
  pid_t pid_ = -1;
};

}  // namespace pinyard::tool
