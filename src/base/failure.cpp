#include "base/failure.hpp"

#include <cerrno>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pinyard {

Errc errc_of(int errno_value) noexcept {
  switch (errno_value) {
    case EINVAL:
    case EFAULT:
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
    case ELOOP: return Errc::invalid;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case EAGAIN: return Errc::exhausted;
    case ENOSYS:
    case EOPNOTSUPP:
    case ENODEV: return Errc::unsupported;
    case EPERM:
    case EACCES:
    case EROFS: return Errc::denied;
    case EBUSY:
    case EEXIST:
    case EADDRINUSE: return Errc::busy;
    case ESRCH:
    case EPIPE:
    case ECONNRESET:
    case ECONNREFUSED: return Errc::gone;
    case ETIMEDOUT: return Errc::timed_out;
    default: return Errc::system;
  }
}

const char* errno_text(int errno_value) noexcept {
  // glibc's "C" locale is a static object, and so is its text for each errno.
  return strerror_l(errno_value, newlocale(LC_ALL_MASK, "C", nullptr));
}

Error make_error(Errc code, int native, std::initializer_list<Part> parts) noexcept {
  return Error{code, Message{parts}.view(), native};
}

Error make_system_error(int number, std::initializer_list<Part> parts) noexcept {
  Message message{parts};
  message.append({": ", errno_text(number)});
  return Error{errc_of(number), message.view(), number};
}

void stop_program(std::initializer_list<Part> parts) noexcept {
  const CancelDeferred deferred;
  std::fprintf(stderr, "pinyard: %s\n", Message{parts}.c_str());
  std::abort();
}

}  // namespace pinyard
