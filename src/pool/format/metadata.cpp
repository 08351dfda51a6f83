#include "pool/format/metadata.hpp"

namespace pinyard::pool {

std::optional<Location> Metadata::locate(std::size_t offset) const noexcept {
  if (offset >= geometry_.capacity()) {
    return std::nullopt;
  }
  const auto unit = static_cast<Unit>(offset >> geometry_.unit_shift);
  std::optional<Span> span = span_at(unit);
  if (!span || span->is_free()) {
    span = span_at(record(unit).start.get());
  }
  if (!span || span->is_free() || unit < span->start || unit >= span->end()) {
    return std::nullopt;
  }
  const std::size_t inside = offset - this->offset(*span);
  if (inside == 0) {
    return Location{*span, words(*span).data(), block_size(*span)};
  }
  if (!span->has_class()) {
    return std::nullopt;
  }
  const std::uint32_t size = shapes[span->size_class()].block_size;
  const std::uint32_t block = static_cast<std::uint32_t>(inside) / size;
  if (std::size_t{block} * size != inside) {
    return std::nullopt;
  }
  return Location{*span, &words(*span)[block], size};
}

}  // namespace pinyard::pool
