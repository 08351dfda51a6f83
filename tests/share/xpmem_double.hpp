// A double of libxpmem. It has the library's calls and errors, and its attachments alias the
// owner's memory and raise SIGBUS at holes and after the end of their segment. Any process of the
// user may attach any part of a segment, and nothing beyond it.
//
// Unlike the kernel module, an attachment shows only the shared mappings of open files that the
// owner had when it was made. It proves nothing about the module.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

// Each process has its own.
struct XpmemCalls {
  std::atomic<int> make_error{0};
  std::atomic<std::size_t> largest_attachment{SIZE_MAX};  // larger ones fail

  std::atomic<std::uintptr_t> last_mode{0};
  std::atomic<std::uintptr_t> last_offset{0};
  std::atomic<std::size_t> last_size{0};
  std::atomic<std::size_t> segment_bytes{0};  // that this process exposes now
  std::atomic<int> permits{0};                // open now
  std::atomic<int> attachments{0};            // open now
  std::atomic<int> attach_calls{0};
  std::atomic<int> misuses{
      0};  // a second detach or removal, or a release that took attachments away
};

XpmemCalls& xpmem_double();
