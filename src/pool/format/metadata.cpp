#include "pool/format/metadata.hpp"

namespace pinyard::pool {

std::optional<Location> Metadata::locate(std::size_t offset) const noexcept {
  if (offset < geometry_.capacity()) [[likely]] {
    return locate_block(offset);
  }
  const std::size_t index = (offset - geometry_.capacity()) / detail::block_grain;
  if (index >= references().size()) return std::nullopt;
  Reference& reference = all_references()[index];
  const std::uint64_t target = reference.link.get() ^ Reference::in_use;
  if (target >= geometry_.capacity()) return std::nullopt;
  std::optional<Location> location = locate_block(target);
  if (location) {
    location->state = &reference.state;
    location->reference = static_cast<std::uint32_t>(index);
  }
  return location;
}

std::optional<Location> Metadata::locate_block(std::size_t offset) const noexcept {
  const std::optional<Span> span = span_around(offset);
  if (!span) return std::nullopt;
  const std::size_t inside = offset - this->offset(*span);
  if (inside == 0) return Location{*span, first_word(*span), block_size(*span), offset};
  if (!span->has_class()) return std::nullopt;
  const std::uint32_t size = shapes[span->size_class()].block_size;
  const std::uint32_t block = static_cast<std::uint32_t>(inside) / size;
  if (std::size_t{block} * size != inside || inside + size > geometry_.bytes(span->length)) {
    return std::nullopt;
  }
  return Location{*span, first_word(*span) + block, size, offset};
}

void Metadata::set_freed_at(std::size_t offset, std::size_t size) const noexcept {
  const std::size_t end = std::min((offset + size - 1) / chunk_size + 1, geometry_.chunks());
  const std::uint32_t now = header().elastic_clock.get();
  raise_high_water(header().chunks_used, static_cast<std::uint32_t>(end));
  for (std::size_t chunk = offset / chunk_size; chunk < end; ++chunk) {
    if (all_freed_at()[chunk].get() != now) all_freed_at()[chunk].set(now);
  }
}

}  // namespace pinyard::pool
