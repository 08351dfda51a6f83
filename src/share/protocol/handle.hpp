// The bytes that name an export. They hold all that a transfer needs, so the borrower asks the
// owner's table only whether the export still is_live.
//
//   'P' 'Y' 'H' version | check (4 bytes) | HandleFields | payloads
//
// A payload is a word with its MechanismIndex and length, and its bytes padded to whole words.
// Every transfer reads a handle, so this is a fixed layout: the general codec is several times
// slower.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "share/protocol/export_table.hpp"

namespace pinyard::share {

// A mechanism's place in the list in its owner's address.
using MechanismIndex = std::uint8_t;
inline constexpr std::size_t max_mechanisms = 16;

struct HandleFields {
  std::uint64_t endpoint = 0;
  std::uint64_t serial = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t slot = 0;
  std::int32_t device = 0;
  std::uint32_t access = 0;
  std::uint16_t carriers = 0;  // a bit for each MechanismIndex
  std::uint16_t memory = 0;
};
static_assert(std::has_unique_object_representations_v<HandleFields>);

// A checked handle. It borrows from the bytes that it was read from.
class Handle {
 public:
  static Result<Handle> read(Wire wire) noexcept;

  [[nodiscard, gnu::always_inline]] bool try_read(Wire wire) noexcept {
    if (wire.size() < fixed_size || wire.size() > max_handle_size || wire.size() % word != 0 ||
        word_at(wire, 0) != first_word(wire)) [[unlikely]] {
      return false;
    }
    std::memcpy(&fields_, wire.data() + word, sizeof fields_);
    payloads_ = wire.subspan(fixed_size);
    return fields_.serial != 0 && fields_.slot < export_slots &&
           fields_.memory <= static_cast<std::uint16_t>(Memory::cuda_managed) &&
           fits(fields_.address, fields_.size, INT64_MAX);
  }

  // The export that these bytes would name if they were a good handle; its slot may not exist.
  static component::ExportId unchecked_id(Wire wire) noexcept {
    component::ExportId id;
    if (wire.size() < fixed_size) return id;
    std::memcpy(&id.serial, &wire[word + offsetof(HandleFields, serial)], sizeof id.serial);
    std::memcpy(&id.slot, &wire[word + offsetof(HandleFields, slot)], sizeof id.slot);
    return id;
  }

  // Writes the first word of a handle whose other words are in place.
  static void seal(std::span<std::byte> bytes) noexcept {
    const std::uint64_t first = first_word(bytes);
    std::memcpy(bytes.data(), &first, word);
  }

  std::uint64_t endpoint() const noexcept { return fields_.endpoint; }
  component::ExportId id() const noexcept { return {fields_.serial, fields_.slot}; }
  Access access() const noexcept { return static_cast<Access>(fields_.access); }
  Buffer buffer() const noexcept {
    return {static_cast<Memory>(fields_.memory), fields_.address, fields_.size, fields_.device};
  }
  bool carried_by(MechanismIndex index) const noexcept {
    return (fields_.carriers >> index & 1U) != 0;
  }
  component::RemoteBuffer exported(MechanismIndex index) const noexcept {
    return {buffer(), id(), payload_of(index)};
  }

 private:
  friend class HandleWriter;

  static constexpr std::size_t word = sizeof(std::uint64_t);
  static constexpr std::size_t fixed_size = word + sizeof(HandleFields);
  static constexpr std::uint32_t version = 1;
  static constexpr std::uint32_t tag = 'P' | 'Y' << 8U | 'H' << 16U | version << 24U;

  static std::uint64_t word_at(Wire bytes, std::size_t offset) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes.data() + offset, word);
    return value;
  }

  // The tag, and a check of all later words: their sum, and their sum weighted by position.
  [[gnu::always_inline]] static std::uint64_t first_word(Wire wire) noexcept {
    std::uint64_t sum = wire.size();
    std::uint64_t weighted = 0;
    const auto add = [&](std::size_t at) {
      sum += word_at(wire, at);
      weighted = std::rotl(weighted, 7) + sum;
    };
#pragma GCC unroll 8
    for (std::size_t at = word; at < fixed_size; at += word) add(at);
    for (std::size_t at = fixed_size; at < wire.size(); at += word) add(at);
    sum *= 0x9e3779b97f4a7c15;
    const std::uint64_t mixed = ((sum ^ sum >> 32U) + weighted) * 0xc2b2ae3d27d4eb4f;
    return mixed >> 32U << 32U | tag;
  }

  Wire payload_of(MechanismIndex index) const noexcept {
    for (Wire rest = payloads_; !rest.empty();) {
      const std::uint64_t heading = word_at(rest, 0);
      const std::size_t size = heading >> 32U;
      if (size > rest.size() - word) break;
      if (static_cast<MechanismIndex>(heading) == index) return rest.subspan(word, size);
      rest = rest.subspan(word + align_up(size, word));
    }
    return {};
  }

  HandleFields fields_;
  Wire payloads_;
};

class HandleWriter {
 public:
  HandleWriter(std::uint64_t endpoint, Buffer buffer, Access access) noexcept;

  // exhausted if the handle has no room for the payload.
  Result<void> add_carrier(MechanismIndex index, Wire payload);
  bool has_carrier() const noexcept { return fields_.carriers != 0; }

  std::vector<std::byte> finish(component::ExportId id);

 private:
  HandleFields fields_;
  std::vector<std::uint64_t> payloads_;
};

}  // namespace pinyard::share
