// The bookkeeping of a pool as it lies in memory and on file. docs/internals.md describes it;
// any change needs a new format version. A format keeps the tables of the one before where they
// were, uses some of their padding, and adds its own to the extension after the extent.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include <pinyard/pool.hpp>

#include "pool/format/state.hpp"

namespace pinyard::pool {

using detail::class_count;
using detail::ThreadSlot;

inline constexpr std::uint64_t format_magic = 0x0064'7261'796e'6970;  // "pinyard"
inline constexpr std::uint32_t format_version = 3;
inline constexpr std::size_t largest_pool = std::size_t{1} << 42;

// A field whose writes reach others in program order, so that a survivor sees a prefix of them.
template <class T>
struct Field : std::atomic<T> {
  [[nodiscard]] T get() const noexcept { return this->load(std::memory_order_acquire); }
  void set(T value) noexcept { this->store(value, std::memory_order_release); }
};

// ---- Spans: the extent is a chain of them, each a whole number of units

using Unit = std::uint32_t;
inline constexpr Unit no_unit = ~Unit{0};
inline constexpr unsigned slab_unit_shift = 12;

// The heads are authoritative; the rest is rebuilt from them when a holder of the lock dies.
struct Record {
  Field<std::uint64_t> head;  // if a span starts here: length (32 bits), kind (16), owner (16)
  Field<Unit> start;          // in the last unit of every span, and in each unit of a slab
  Field<Unit> next;  // among free spans of like length, partial slabs of a class, or a slot's slabs
  Field<Unit> previous;          // the span itself if it is in no list
  Field<std::uint32_t> retains;  // while there are any, the span and its free blocks are not reused
};

struct Shape {
  std::uint32_t block_size;
  std::uint32_t blocks;
  std::uint32_t units;
};

// A slab is at most the shortest run of units, from 32 KiB, that its blocks fill exactly.
inline constexpr std::array<Shape, class_count> shapes = [] {
  std::array<Shape, class_count> all{};
  for (unsigned index = 0; index < class_count; ++index) {
    const unsigned step = index < 16 ? 0 : index / 8 - 1;
    const std::uint32_t size = (index - 8 * step + 1) * 64U << step;
    const std::uint32_t period = std::lcm(size, 1U << slab_unit_shift);
    const std::uint32_t bytes = (32768 + period - 1) / period * period;
    all[index] = {size, bytes / size, bytes >> slab_unit_shift};
  }
  return all;
}();

// ---- The header

using PoolId = std::array<std::uint64_t, 2>;
using Secret = std::array<std::uint64_t, 2>;

inline constexpr std::uint16_t fixed_page_size = 1;  // a flag: no member asks for huge pages
inline constexpr std::uint16_t has_name = 2;

inline constexpr std::size_t longest_pool_name = 63;

// In the extension, and written with the identity.
struct PoolName {
  std::array<char, longest_pool_name + 1> text;
  std::uint32_t user;
};

// Written once, before any other process can reach the pool.
struct Identity {
  std::uint64_t magic;
  std::uint32_t version;
  std::uint16_t heap;
  std::uint16_t flags;
  std::uint64_t capacity;
  PoolId id;
  Secret secret;
  std::uint64_t checksum;
};

// A member is alive while the byte at its serial is locked in the file. Serials are not reused.
using Serial = std::uint32_t;
inline constexpr Serial serial_mask = 0x7fff'ffff;

inline constexpr unsigned bin_count = 448;

struct Header {
  Identity identity;

  alignas(64) Field<std::uint64_t> tickets_given;
  alignas(64) Field<Serial> last_serial_of_format_1;
  Field<Serial> trimmer;
  Field<std::uint32_t> members_used;  // these three are high-water marks
  Field<std::uint32_t> slots_used;
  Field<std::uint32_t> channels_used;
  Field<Serial> last_serial_of_format_2;
  Field<std::uint32_t> room_event;  // for the allocations that wait
  Field<std::uint32_t> trim_count;
  Field<Serial> last_serial;

  // The lock guards the rest of the header, the records, and the names of channels.
  alignas(64) Field<std::uint32_t> lock;  // the holder's serial; the top bit: somebody waits
  Field<std::uint32_t> lock_count;
  Field<std::uint32_t> units_in_use;
  Field<std::uint32_t> units_after_sweep;
  Field<std::uint32_t> units_owned;       // in the slabs of threads
  Field<std::uint32_t> lock_starves;      // somebody has waited long, so the lock is handed over
  Field<std::uint32_t> references_used;   // a high-water mark
  Field<std::uint32_t> vacant_reference;  // the first of a list, plus one
  Field<std::uint32_t> fit_counts_made;
  Field<Unit> headroom;                // on top of the size asked for, to make up for rounding
  Field<Unit> units_until_probe;       // growth beyond this first looks for dead members
  Field<std::uint32_t> elastic_clock;  // in ticks; 0: the pool is not elastic. Needs no lock.
  Field<std::uint32_t> chunks_used;    // a high-water mark
  alignas(64) std::array<Field<std::uint64_t>, bin_count / 64> filled_bins;
  alignas(64) std::array<Field<Unit>, bin_count> bins;
  std::array<Field<Unit>, class_count> partial_slabs;
};

// An elastic pool gives back its pages in chunks of the extent.
inline constexpr std::size_t chunk_size = std::size_t{2} << 20;

// ---- Members and their threads

inline constexpr unsigned zone_count = 512;

struct Member {
  Field<Serial> serial;  // 0: vacant
  Field<std::int32_t> pid;
  Field<std::uint64_t> death;  // see recovery/late_reads.cpp
  alignas(64) std::array<Field<std::uint64_t>, zone_count / 64> pinned_zones;
};

// The bits of ThreadSlot::holder above the member.
inline constexpr std::uint32_t slot_owns_slabs = 1U << 16;
inline constexpr std::uint32_t slot_fences = 1U << 17;  // its thread needs no barrier from outside
inline constexpr std::uint32_t slot_abandoned = 1U << 18;

// The values of ThreadSlot::closed.
inline constexpr std::uint32_t slot_closing = 1;
inline constexpr std::uint32_t slot_revoked = 2;  // the barrier has passed, too

inline constexpr std::uint32_t slot_limit = 16384;

// ---- The extension: what format 2 added. It is all zeroes in a pool that has just been migrated.

// How many free spans fit a request that was once hard to meet.
struct FitCount {
  Field<Unit> length;
  Field<std::uint32_t> alignment_shift;
  Field<Unit> spans;
};

// For the message of a refusal.
struct LastCensus {
  Field<std::uint64_t> used;
  Field<std::uint64_t> in_transit;
  Field<std::uint64_t> cost;
  Field<std::uint32_t> lock_count;
};

// Guarded by the lock, and derived.
struct Extension {
  std::array<Field<Unit>, class_count> units_of_class;
  std::array<FitCount, 4> fit_counts;
  LastCensus last_census;
};

// One of the Blocks that hold the bytes of a cloned block.
struct Reference {
  static constexpr std::uint64_t in_use = std::uint64_t{1} << 63;
  static constexpr std::uint64_t to_span = in_use | in_use >> 1;  // in its place: it retains a span

  StateWord state;
  Field<std::uint64_t> link;  // `in_use` and the block's offset; or the next vacant one, plus one
};

// The ranges that one borrower views or writes. It may have several rows, and need not be a member.
struct alignas(128) BorrowerRow {
  Field<Serial> serial;                 // 0: vacant. The top bit is set, so no member has it.
  std::atomic<std::uint64_t> overflow;  // ranges that found no word; they stand for all of the pool
  std::array<std::atomic<std::uint64_t>, 14> hazards;
};

// The rows follow it.
struct alignas(128) BorrowerTable {
  Field<std::uint32_t> rows_used;  // a high-water mark
  Field<Serial> last_serial;
};

inline constexpr std::uint32_t no_reference = ~std::uint32_t{0};
inline constexpr unsigned most_card_words = 97;
inline constexpr unsigned most_pending_levels = 6;

static_assert(sizeof(Identity) == 64 && sizeof(Header) == 2496 && sizeof(Record) == 24);
static_assert(sizeof(Member) == 128 && sizeof(ThreadSlot) == 64 && sizeof(Reference) == 16);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

// Where the tables lie. It follows from the capacity and the heap alone, so no stored offset needs
// to be trusted.
struct Geometry {
  // `heap` is not Heap::automatic, and `capacity` is at most largest_pool.
  Geometry(std::size_t capacity, Heap heap, Memory memory = Memory::host) noexcept;

  [[nodiscard]] std::size_t bytes(std::size_t unit_count) const noexcept {
    return unit_count << unit_shift;
  }
  [[nodiscard]] std::size_t units_for(std::size_t size) const noexcept {
    return ((size - 1) >> unit_shift) + 1;
  }
  [[nodiscard]] std::size_t capacity() const noexcept { return bytes(units); }
  [[nodiscard]] std::size_t file_size() const noexcept { return extension_offset + extension_size; }
  [[nodiscard]] std::size_t file_size_of_format(std::uint32_t version) const noexcept {
    return version == format_version ? file_size()
                                     : extension_offset + (version == 1 ? 0 : format_3_offset);
  }
  [[nodiscard]] std::size_t chunks() const noexcept { return (capacity() - 1) / chunk_size + 1; }
  [[nodiscard]] std::size_t zone_size() const noexcept {
    return bytes((units + zone_count - 1) / zone_count);
  }

  // Tickets and channels name a reference by an offset beyond the extent.
  [[nodiscard]] std::size_t offset_of_reference(std::uint32_t index) const noexcept {
    return capacity() + index * detail::block_grain;
  }

  // A card is a run of units or of references. Each member marks those in which it has held any.
  [[nodiscard]] std::uint32_t card_of_unit(Unit unit) const noexcept { return unit >> card_shift; }
  [[nodiscard]] std::uint32_t card_of_reference(std::uint32_t index) const noexcept {
    return unit_cards + (index >> reference_card_shift);
  }

  Heap heap;
  unsigned unit_shift;
  Unit units;
  std::uint32_t slots;
  std::uint32_t channels;
  std::uint32_t segments;
  std::uint32_t references;
  std::uint32_t borrower_rows = 0;
  unsigned card_shift;
  unsigned reference_card_shift;
  std::uint32_t unit_cards;
  std::uint32_t card_words;  // for each member

  std::size_t members_offset = 0;
  std::size_t channels_offset = 0;
  std::size_t records_offset = 0;
  std::array<std::size_t, 3> words_offsets = {};
  std::size_t metadata_size = 0;
  std::size_t extent_offset = 0;     // in a pool's file
  std::size_t extension_offset = 0;  // likewise; a file of format 1 ends here

  // The tables of the extension, from its start.
  std::size_t cards_offset = 0;
  std::size_t references_offset = 0;
  unsigned pending_levels = 0;  // from the leaves up
  std::array<std::uint32_t, most_pending_levels> pending_bits = {};
  std::array<std::size_t, most_pending_levels> pending_offsets = {};
  std::size_t name_offset = 0;
  std::size_t borrowers_offset = 0;
  std::size_t format_3_offset = 0;  // the extension of format 2 ends here
  std::size_t receivers_offset = 0;
  std::size_t more_channels_offset = 0;
  std::size_t freed_at_offset = 0;
  std::size_t segment_keys_offset = 0;
  std::size_t segments_offset = 0;  // the last table: a migration zeroes all before it
  std::size_t extension_size = 0;
};

// Each of the three tables of state words has this many for a unit. Large blocks use the small
// tables, and leave the large ones untouched.
inline constexpr std::array<std::size_t, 3> words_per_unit = {1, 8, 64};

}  // namespace pinyard::pool
