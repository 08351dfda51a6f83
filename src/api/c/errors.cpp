// The last error of each thread.
#include <pthread.h>

#include "api/c/edge.hpp"

namespace pinyard::c {
namespace {

static_assert(same(PINYARD_INVALID, Errc::invalid) && same(PINYARD_EXHAUSTED, Errc::exhausted) &&
              same(PINYARD_UNSUPPORTED, Errc::unsupported) && same(PINYARD_DENIED, Errc::denied) &&
              same(PINYARD_BUSY, Errc::busy) && same(PINYARD_STALE, Errc::stale) &&
              same(PINYARD_GONE, Errc::gone) && same(PINYARD_CORRUPT, Errc::corrupt) &&
              same(PINYARD_FORKED, Errc::forked) && same(PINYARD_TIMED_OUT, Errc::timed_out) &&
              same(PINYARD_SYSTEM, Errc::system) && same(PINYARD_INTERRUPTED, Errc::interrupted));

// The library's thread-local data must stay small, or dlopen() finds no static room for it.
constinit thread_local Error* last_error = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint32_t reports = 0;

void forget_last_error(void* /*error*/) { delete std::exchange(last_error, nullptr); }

// By a key, since a thread_local destructor runs before the exit handlers that may still fail here.
void forget_at_thread_exit(Error* error) noexcept {
  static pthread_key_t key;
  static bool have_key = false;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, [] { have_key = ::pthread_key_create(&key, forget_last_error) == 0; });
  if (have_key) ::pthread_setspecific(key, error);
}

}  // namespace

pinyard_status report(Error error) noexcept {
  const auto status = static_cast<pinyard_status>(error.code());
  ++reports;
  if (last_error != nullptr) {
    *last_error = std::move(error);
  } else {
    last_error = new (std::nothrow) Error{std::move(error)};
    forget_at_thread_exit(last_error);
  }
  return status;
}

CallbackOutcome::CallbackOutcome() noexcept : reports_before_{reports} {}

Result<void> CallbackOutcome::of(pinyard_status status, const char* callback) const noexcept {
  if (status == PINYARD_OK) return {};
  const Errc code = errc_from(status);
  if (reports != reports_before_ && last_error != nullptr && last_error->code() == code) {
    return *last_error;
  }
  return fail(code, callback, " answered ", static_cast<int>(status), " (", to_string(code), ")");
}

}  // namespace pinyard::c

using namespace pinyard;

const char* pinyard_status_name(pinyard_status status) {
  if (status == PINYARD_OK) return "ok";
  return status <= PINYARD_INTERRUPTED ? to_string(c::errc_from(status)).data() : "unknown";
}

const char* pinyard_last_error(void) {
  if (c::last_error != nullptr) return c::last_error->message().data();
  return c::reports == 0 ? "" : "the message of the last error could not be kept";
}

int pinyard_last_native_error(void) { return c::last_error ? c::last_error->native() : 0; }

pinyard_status pinyard_set_error(pinyard_status status, const char* message, int native) {
  if (status != PINYARD_OK) c::report(Error{c::errc_from(status), c::text_from(message), native});
  return status;
}
