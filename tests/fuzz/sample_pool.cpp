#include "fuzz/sample_pool.hpp"

#include "pool/alloc/core.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::fuzz {

SamplePool::SamplePool(Heap heap, bool lock_held, std::uint32_t version)
    : geometry{256 * KiB, heap}, file_size{geometry.file_size_of_format(version)} {
  const std::size_t size_less_headroom = heap == Heap::slab ? 168 * KiB : geometry.capacity();
  Pool first = Pool::create({.size = size_less_headroom, .shared = true, .heap = heap}).value();
  Pool second = Pool::attach(first.descriptor()).value();
  Sender sender = first.sender(channel).value();
  Receiver receiver = second.receiver(channel).value();
  std::vector<Block> held;
  for (const std::size_t size : {60, 1000, 5000}) {
    for (int count = 0; count < 2; ++count) {
      Block sent = first.allocate(size, size == 5000 ? 8192 : 0).value();
      sender.send(sent, {}).value();
    }
    const Block freed = first.allocate(size).value();
    tickets.push_back(first.allocate(size).value().give().value());
    held.push_back(first.allocate(size).value());
  }
  const Block cloned = first.allocate(3000).value();
  if (version > 1) {
    sender.send_empty({}).value();
    Block clone = cloned.clone().value();
    sender.send(clone, {}).value();
    tickets.push_back(cloned.clone().value().give().value());
    cloned.clone().value().reset();
  }
  Receiver inbox;
  if (version > 2) {
    inbox = second.inbox({.shared = true}).value();
    const std::array<std::string_view, 2> channels{channel, inbox.name()};
    for (const std::string_view name : channels) {
      std::array parts{first.allocate(60).value(), cloned.clone().value(),
                       first.allocate(60).value()};
      first.sender(name).value().send(parts, {}).value();
    }
    sender = first.sender(channel, {.depth = SIZE_MAX}).value();
    while (sender.backlog() <= pool::ring_size) sender.send_empty({}).value();
    first.inbox().value().reset();
  }
  held.push_back(receiver.receive({}).value());
  second.allocate(60).value().release();

  const pool::Core& core = pool::core_of(detail::PoolAccess::core(first));
  pool::PoolLock lock{core.membership()};
  if (lock_held) lock.acquire().value();
  metadata = copy_of({core.metadata().base(), file_size});
  metadata.resize(geometry.file_size());
  if (version < pool::format_version) {
    auto& header = *reinterpret_cast<pool::Header*>(metadata.data());
    header.identity.version = version;
    (version == 1 ? header.last_serial_of_format_1 : header.last_serial_of_format_2)
        .set(header.last_serial.exchange(0));
  }
  for (std::size_t at = sizeof(pool::Identity); at < metadata.size(); at += 4) {
    if (std::memcmp(&metadata[at], &metadata[at - 4], 4) != 0 &&
        std::memcmp(&metadata[at], &metadata[at - 8], 4) != 0)
      words_in_use.push_back(at);
  }
}

void SamplePool::edit(std::span<std::byte> edited, Input& input) const {
  const std::array<std::pair<std::size_t, std::size_t>, 14> tables{{
      {0, sizeof(pool::Identity)},
      {0, sizeof(pool::Header) + 4 * sizeof(pool::ThreadSlot)},
      {geometry.members_offset, 4 * sizeof(pool::Member)},
      {geometry.channels_offset, offsetof(pool::Channel, cells) + 128},
      {geometry.channels_offset, 3 * sizeof(pool::Channel)},
      {geometry.channels_offset + sizeof(pool::Channel), offsetof(pool::Channel, cells) + 16},
      {geometry.records_offset, 64 * sizeof(pool::Record)},
      {geometry.extension_offset, geometry.cards_offset + 64},
      {geometry.extension_offset + geometry.references_offset, 8 * sizeof(pool::Reference)},
      {geometry.extension_offset + geometry.format_3_offset, sizeof(pool::ChannelHeader)},
      {geometry.extension_offset + geometry.receivers_offset, 3 * sizeof(pool::MemberBits)},
      {geometry.extension_offset + geometry.segment_keys_offset, 32},
      {geometry.extension_offset + geometry.segments_offset, 128},
      {0, metadata.size()},
  }};
  const auto choose_place = [&] {
    if (!input.flag()) return edited.subspan(input.one_of(words_in_use));
    const auto [start, size] = input.one_of(tables);
    return edited.subspan(start + 2 * input.below(size / 2));
  };
  for (std::size_t edits = input.below(8); edits > 0; --edits) {
    const std::span<std::byte> place = choose_place();
    const std::size_t kind = input.below(8);
    if (kind == 6) {
      const std::span<std::byte> from = choose_place();
      const std::size_t size = std::min({4 + 4 * input.below(6), place.size(), from.size()});
      std::memmove(place.data(), from.data(), size);
    } else if (kind == 7) {
      const std::size_t size = std::min(std::size_t{4} << input.below(13), place.size());
      std::memset(place.data(), input.flag() ? 0xff : static_cast<int>(input.below(256)), size);
    } else {
      input.edit_number(place);
    }
  }
}

bool has_unread_damage(const pool::Metadata& metadata) {
  const pool::Geometry& geometry = metadata.geometry();
  bool clean = is_blank(metadata.all_slots().subspan(metadata.slots().size())) &&
               is_blank(metadata.all_members().subspan(metadata.members().size())) &&
               is_blank(metadata.all_references().subspan(metadata.references().size())) &&
               is_blank(std::span{&metadata.channel(0), geometry.channels}.subspan(
                   metadata.channels_used()));
  const std::span<pool::Field<std::uint64_t>> keys = metadata.segment_keys();
  clean = clean && is_blank(std::span{keys.data(), geometry.segments}.subspan(keys.size()));
  const std::size_t first_word = geometry.words_offsets[0];
  Bytes stray = copy_of({metadata.base() + first_word, geometry.metadata_size - first_word});
  const bool chained = metadata.for_each_span([&](const pool::Span& span) {
    for (pool::Unit unit = span.start + 1; unit < span.end(); ++unit) {
      const std::uint64_t head = metadata.record(unit).head.get();
      clean = clean && (head == 0 || head >> 32 == pool::Span::free);
    }
    const Wire words = std::as_bytes(metadata.words(span));
    std::memset(stray.data() + (words.data() - metadata.base() - first_word), 0, words.size());
  });
  return !(chained && clean && is_blank(std::span{stray}));
}

}  // namespace pinyard::fuzz
