// What a call from Python needs: its buffers, its waits and its errors.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <span>

#include <pinyard/buffer.hpp>

namespace pinyard::python {

namespace py = pybind11;
using std::chrono::nanoseconds;

// From this size on, allocating or copying is worth handing over the GIL.
inline constexpr std::size_t large_size = 64 << 10;

// Seconds, or None for no limit.
nanoseconds to_timeout(py::handle seconds);

void reacquire_gil(PyThreadState* thread);

// The work must not throw.
template <class Work>
auto without_gil(Work work) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = work();
  reacquire_gil(thread);
  return result;
}

// Calls attempt(wait) without the GIL until it does not time out, and runs Python's signal
// handlers in between.
template <class Attempt>
auto wait_for(nanoseconds timeout, Attempt attempt) {
  constexpr nanoseconds slice = std::chrono::milliseconds{50};
  const auto start = std::chrono::steady_clock::now();
  for (nanoseconds left = timeout;;) {
    auto result = without_gil([&] { return attempt(std::min(left, slice)); });
    if (result || result.error().code() != Errc::timed_out) return result;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    left = timeout - (std::chrono::steady_clock::now() - start);
    if (left.count() <= 0) return result;
  }
}

// The contiguous bytes of an object, which can neither move nor end meanwhile. Needs the GIL.
class HeldBuffer {
 public:
  explicit HeldBuffer(py::handle object, bool writable = false);
  HeldBuffer(HeldBuffer&& other) noexcept : view_{std::exchange(other.view_, {})} {}
  HeldBuffer& operator=(HeldBuffer&&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

py::bytes to_bytes(Wire bytes);

// Turns the library's Errors into the exceptions of pinyard._errors.
void translate_errors();

}  // namespace pinyard::python
