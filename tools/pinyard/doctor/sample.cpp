#include <stdexcept>

#include "doctor/trial.hpp"

namespace pinyard::tool {
namespace {

std::vector<unsigned char> sample_bytes(std::size_t size, unsigned seed) {
  std::vector<unsigned char> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<unsigned char>((i + seed) % 251);
  return bytes;
}

}  // namespace

void write_sample(Buffer buffer, unsigned seed) {
  const auto bytes = sample_bytes(buffer.size(), seed);
  copy(buffer, bytes).value();
}

void expect_sample(Buffer buffer, unsigned seed) {
  std::vector<unsigned char> found(buffer.size());
  copy(found, buffer).value();
  if (found != sample_bytes(buffer.size(), seed)) throw std::runtime_error{"wrong bytes arrived"};
}

}  // namespace pinyard::tool
