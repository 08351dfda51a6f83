// What a call from Python needs: its buffers, its waits and its errors.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <span>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard::python {

namespace py = pybind11;
using std::chrono::nanoseconds;

// From this size on, allocating or copying is worth handing over the GIL.
inline constexpr std::size_t large_size = 64 << 10;

// Seconds, or None for no limit.
nanoseconds to_timeout(py::handle seconds);

// One time-out for the several steps of a call.
class Deadline {
 public:
  explicit Deadline(nanoseconds timeout) noexcept : timeout_{timeout} {}

  [[nodiscard]] nanoseconds left() const noexcept {
    return std::max(timeout_ - (std::chrono::steady_clock::now() - start_), nanoseconds{});
  }

 private:
  nanoseconds timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

void reacquire_gil(PyThreadState* thread);

// The work must not throw.
template <class Work>
auto without_gil(Work work) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = work();
  reacquire_gil(thread);
  return result;
}

template <class T>
bool timed_out(const Result<T>& result) noexcept {
  return !result && result.error().code() == Errc::timed_out;
}

// Calls attempt(wait) without the GIL until it does not time out, and runs Python's signal
// handlers in between.
template <class Attempt>
auto wait_until(const Deadline& deadline, Attempt attempt) {
  constexpr nanoseconds slice = std::chrono::milliseconds{50};
  for (;;) {
    auto result = without_gil([&] { return attempt(std::min(deadline.left(), slice)); });
    if (!timed_out(result)) return result;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (deadline.left().count() == 0) return result;
  }
}

// As wait_until(), for a short step: handing over the GIL would cost more than one that succeeds.
template <class Attempt>
auto try_then_wait(const Deadline& deadline, Attempt attempt) {
  auto result = attempt(nanoseconds{});
  if (!timed_out(result) || deadline.left().count() == 0) return result;
  return wait_until(deadline, attempt);
}

// The memory of an object, which can neither move nor end meanwhile. Needs the GIL.
class HeldBuffer {
 public:
  // `flags` are those of PyObject_GetBuffer().
  explicit HeldBuffer(py::handle object, int flags = PyBUF_C_CONTIGUOUS);
  HeldBuffer(HeldBuffer&& other) noexcept;
  HeldBuffer& operator=(HeldBuffer&&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&view_); }

  // For bytes from another process, which must not replace pointers to Python objects.
  static HeldBuffer to_overwrite(py::handle object, int flags = PyBUF_C_CONTIGUOUS);

  [[nodiscard]] const Py_buffer& view() const noexcept { return view_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

// A contiguous buffer, or a list of buffers that are to be copied end to end.
class Pieces {
 public:
  explicit Pieces(py::handle object);

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  void copy_to(std::span<std::byte> target) const;  // lets go of the GIL for a large copy

  // The two steps of copy_to(), for a caller who decides about the GIL.
  void check_size(std::span<std::byte> target) const;
  void copy_unchecked(std::byte* to) const noexcept;

 private:
  std::vector<HeldBuffer> pieces_;
  std::size_t size_ = 0;
};

py::bytes to_bytes(Wire bytes);

// Turns the library's Errors into the exceptions of pinyard._errors.
void translate_errors();

}  // namespace pinyard::python
