// A view of a pool's bookkeeping. Whatever is read from there is input: each index that comes out
// of this class has been checked against the geometry, which lives in private memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

#include "pool/format/channel_layout.hpp"

namespace pinyard::pool {

struct Span {
  static constexpr std::uint16_t free = 1;
  static constexpr std::uint16_t exact = 2;  // one block, of no size class
  static constexpr std::uint16_t first_class = 3;

  Unit start = 0;
  Unit length = 0;
  std::uint16_t kind = free;
  std::uint16_t owner = 0;  // the number of the slot that may allocate from it, plus one

  static std::uint16_t kind_of(unsigned size_class) noexcept {
    return static_cast<std::uint16_t>(first_class + size_class);
  }
  [[nodiscard]] Unit end() const noexcept { return start + length; }
  [[nodiscard]] bool is_free() const noexcept { return kind == free; }
  [[nodiscard]] bool has_class() const noexcept { return kind >= first_class; }
  [[nodiscard]] unsigned size_class() const noexcept { return unsigned{kind} - first_class; }
  [[nodiscard]] std::uint32_t blocks() const noexcept {
    if (!has_class()) return kind - free;
    const Shape& shape = shapes[size_class()];
    return length == shape.units ? shape.blocks : (length << slab_unit_shift) / shape.block_size;
  }
  [[nodiscard]] bool has_many_blocks() const noexcept {
    return has_class() && 2 * shapes[size_class()].block_size <= length << slab_unit_shift;
  }
  [[nodiscard]] std::uint64_t head() const noexcept {
    return length | std::uint64_t{kind} << 32 | std::uint64_t{owner} << 48;
  }
};

// A block, or a reference to one.
struct Location {
  Span span;
  StateWord* state;
  std::size_t room;
  std::size_t offset;  // of the bytes
  std::uint32_t reference = no_reference;
};

class Metadata {
 public:
  Metadata(std::byte* base, std::byte* extension, const Geometry& geometry) noexcept
      : base_(base), extension_(extension), format_3_(extension), geometry_(geometry) {}

  // In a pool's file.
  Metadata(std::byte* base, const Geometry& geometry) noexcept
      : Metadata(base, base + geometry.extension_offset, geometry) {}

  // For a file of an older format: `blank` is an extension of zeroes, for the tables that it lacks.
  [[nodiscard]] Metadata of_format(std::uint32_t version, std::byte* blank) const noexcept {
    Metadata old{base_, version == 1 ? blank : extension_, geometry_};
    old.format_3_ = blank;
    return old;
  }

  [[nodiscard]] std::byte* base() const noexcept { return base_; }
  [[nodiscard]] const Geometry& geometry() const noexcept { return geometry_; }
  [[nodiscard]] Header& header() const noexcept { return *at<Header>(0); }
  [[nodiscard]] PoolName& name() const noexcept {
    return *in_extension<PoolName>(geometry_.name_offset);
  }
  [[nodiscard]] Extension& extension() const noexcept { return *in_extension<Extension>(0); }
  [[nodiscard]] Record& record(Unit unit) const noexcept {
    return at<Record>(geometry_.records_offset)[unit];
  }

  [[nodiscard]] std::span<ThreadSlot> all_slots() const noexcept {
    return {at<ThreadSlot>(sizeof(Header)), geometry_.slots};
  }
  [[nodiscard]] std::span<Member> all_members() const noexcept {
    return {at<Member>(geometry_.members_offset), member_limit};
  }

  [[nodiscard]] ChannelHeader& channel_header() const noexcept {
    return *in_format_3<ChannelHeader>(geometry_.format_3_offset);
  }
  [[nodiscard]] Channel& channel(std::uint32_t index) const noexcept {
    if (index < first_channels) return at<Channel>(geometry_.channels_offset)[index];
    return in_format_3<Channel>(geometry_.more_channels_offset)[index - first_channels];
  }
  [[nodiscard]] MemberBits& receivers(std::uint32_t channel) const noexcept {
    return in_format_3<MemberBits>(geometry_.receivers_offset)[channel];
  }
  [[nodiscard]] Cells& segment(std::size_t index) const noexcept {
    return in_format_3<Cells>(geometry_.segments_offset)[index];
  }

  // For each chunk: the elastic clock when something in it was last freed, or 0 if that has gone
  // back.
  [[nodiscard]] std::span<Field<std::uint32_t>> all_freed_at() const noexcept {
    return {in_format_3<Field<std::uint32_t>>(geometry_.freed_at_offset), geometry_.chunks()};
  }
  [[nodiscard]] std::span<Field<std::uint32_t>> freed_at() const noexcept {
    return all_freed_at().first(
        std::min<std::size_t>(header().chunks_used.get(), geometry_.chunks()));
  }
  [[nodiscard]] bool is_elastic() const noexcept { return header().elastic_clock.get() != 0; }
  // For offsets of the extent. Call it before they are free, so that a death hides nothing.
  void note_freed(std::size_t offset, std::size_t size) const noexcept {
    if (is_elastic()) [[unlikely]]
      set_freed_at(offset, size);
  }

  // The units that the pool's creator asked for.
  [[nodiscard]] Unit room() const noexcept {
    return geometry_.units - std::min(geometry_.units, header().headroom.get());
  }

  [[nodiscard]] BorrowerTable& borrowers() const noexcept {
    return *in_extension<BorrowerTable>(geometry_.borrowers_offset);
  }
  [[nodiscard]] std::span<BorrowerRow> all_borrower_rows() const noexcept {
    return {in_extension<BorrowerRow>(geometry_.borrowers_offset + sizeof(BorrowerTable)),
            geometry_.borrower_rows};
  }
  [[nodiscard]] std::span<Reference> all_references() const noexcept {
    return {in_extension<Reference>(geometry_.references_offset), geometry_.references};
  }
  [[nodiscard]] std::span<Field<std::uint64_t>> cards(MemberId member) const noexcept {
    return {in_extension<Field<std::uint64_t>>(geometry_.cards_offset) +
                std::size_t{member} * geometry_.card_words,
            geometry_.card_words};
  }
  [[nodiscard]] Field<std::uint64_t>* pending(unsigned level) const noexcept {
    return in_extension<Field<std::uint64_t>>(geometry_.pending_offsets[level]);
  }

  // These stop at the high-water marks: even reading a page of shared memory makes it resident.
  [[nodiscard]] std::span<ThreadSlot> slots() const noexcept {
    return all_slots().first(std::min(header().slots_used.get(), geometry_.slots));
  }
  [[nodiscard]] std::span<Member> members() const noexcept {
    return all_members().first(std::min(header().members_used.get(), member_limit));
  }
  [[nodiscard]] std::uint32_t channels_used() const noexcept {
    return std::min(header().channels_used.get(), geometry_.channels);
  }
  [[nodiscard]] std::span<Field<std::uint64_t>> segment_keys() const noexcept {
    return {in_format_3<Field<std::uint64_t>>(geometry_.segment_keys_offset),
            std::min(channel_header().segments_used.get(), geometry_.segments)};
  }

  [[nodiscard]] std::span<BorrowerRow> borrower_rows() const noexcept {
    return all_borrower_rows().first(
        std::min(borrowers().rows_used.get(), geometry_.borrower_rows));
  }
  [[nodiscard]] std::span<Reference> references() const noexcept {
    return all_references().first(std::min(header().references_used.get(), geometry_.references));
  }

  [[nodiscard]] bool has_card(MemberId member, std::uint32_t card) const noexcept {
    return (cards(member)[card / 64].get() >> card % 64 & 1) != 0;
  }
  // Before a state word there names the member, so that its death hides nothing.
  void mark_card(MemberId member, std::uint32_t card) const noexcept {
    if (!has_card(member, card)) cards(member)[card / 64].fetch_or(std::uint64_t{1} << card % 64);
  }

  // The span whose head is at this unit, if that is a sound one.
  [[nodiscard, gnu::always_inline]] std::optional<Span> span_at(Unit start) const noexcept {
    if (start >= geometry_.units) {
      return std::nullopt;
    }
    const std::uint64_t head = record(start).head.get();
    const Span span{start, static_cast<Unit>(head), static_cast<std::uint16_t>(head >> 32),
                    static_cast<std::uint16_t>(head >> 48)};
    const bool fits = span.length - 1 < geometry_.units - start && span.owner <= geometry_.slots;
    const bool shaped = span.has_class()
                            ? geometry_.heap == Heap::slab && span.size_class() < class_count &&
                                  span.length <= shapes[span.size_class()].units &&
                                  shapes[span.size_class()].block_size <= span.length
                                                                              << slab_unit_shift
                            : span.kind != 0 && span.owner == 0;
    return fits && shaped ? std::optional{span} : std::nullopt;
  }

  // The span of the live block at this offset of the extent. Inlined, and returned field by field:
  // a copy of the whole optional would load what has just been stored in pieces, which stalls.
  [[nodiscard, gnu::always_inline]] std::optional<Span> span_around(
      std::size_t offset) const noexcept {
    const auto unit = static_cast<Unit>(offset >> geometry_.unit_shift);
    const bool is_start = static_cast<std::uint16_t>(record(unit).head.get() >> 32) > Span::free;
    const std::optional<Span> span = span_at(is_start ? unit : record(unit).start.get());
    if (!span || span->is_free() || unit - span->start >= span->length) return std::nullopt;
    return Span{span->start, span->length, span->kind, span->owner};
  }

  // Visits the chain in order. False if it breaks off.
  template <class Visit>
  [[nodiscard]] bool for_each_span(Visit&& visit) const {
    for (Unit unit = 0; unit < geometry_.units;) {
      const std::optional<Span> span = span_at(unit);
      if (!span) {
        return false;
      }
      visit(*span);
      unit = span->end();
    }
    return true;
  }

  [[nodiscard]] std::size_t offset(const Span& span) const noexcept {
    return geometry_.bytes(span.start);
  }
  [[nodiscard]] std::size_t block_size(const Span& span) const noexcept {
    return span.has_class() ? shapes[span.size_class()].block_size : geometry_.bytes(span.length);
  }

  // One for each block of the span. Words that belong to no block are always zero.
  [[nodiscard]] std::span<StateWord> words(const Span& span) const noexcept {
    return {first_word(span), span.blocks()};
  }
  [[nodiscard]] StateWord* first_word(const Span& span) const noexcept {
    // A short slab keeps out of the first table, where threads would share its cache line.
    const std::size_t size = block_size(span);
    const bool sparse = !span.has_class() || (size >= 4096 && span.length >= 8);
    const std::size_t table = sparse ? 0 : size >= 512 ? 1 : 2;
    return at<StateWord>(geometry_.words_offsets[table]) + span.start * words_per_unit[table];
  }

  // The block that starts at this offset, or the reference that it names. Needs no lock: while a
  // block is live, what leads to it does not change. For any other offset the answer is nothing or
  // a word in bounds.
  [[nodiscard]] std::optional<Location> locate(std::size_t offset) const noexcept;

 private:
  [[nodiscard]] std::optional<Location> locate_block(std::size_t offset) const noexcept;
  void set_freed_at(std::size_t offset, std::size_t size) const noexcept;

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const noexcept {
    return static_cast<T*>(static_cast<void*>(base_ + offset));
  }

  template <class T>
  [[nodiscard]] T* in_extension(std::size_t offset) const noexcept {
    return static_cast<T*>(static_cast<void*>(extension_ + offset));
  }

  template <class T>
  [[nodiscard]] T* in_format_3(std::size_t offset) const noexcept {
    return static_cast<T*>(static_cast<void*>(format_3_ + offset));
  }

  std::byte* base_;
  std::byte* extension_;
  std::byte* format_3_;  // the extension, unless the file is older
  Geometry geometry_;
};

// Call it before the entry is taken, so that a death in between hides nothing.
template <class T>
void raise_high_water(Field<T>& high_water, std::type_identity_t<T> count) noexcept {
  T seen = high_water.get();
  while (seen < count && !high_water.compare_exchange_weak(seen, count)) {
  }
}

}  // namespace pinyard::pool
