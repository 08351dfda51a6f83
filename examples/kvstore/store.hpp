// Pages by key: the recent ones in a pool, older ones in a file, and the oldest nowhere.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "spill_file.hpp"

namespace kvstore {

// For any number of threads at once. No call waits for a client.
class Store {
 public:
  using Time = std::uint64_t;  // counts requests

  // The sizes are in pages.
  Store(pinyard::Endpoint& endpoint, std::size_t in_memory, std::size_t in_file,
        const char* folder);

  // A put fills these without the store's lock, and then inserts them.
  std::vector<pinyard::Block> allocate(std::size_t count);
  void insert(std::span<const Page> pages, std::span<pinyard::Block> blocks);

  // Answers a get. The loan takes the place of the client's earlier one, whose time `loan` is. It
  // ends as soon as the store needs the room of one of its pages.
  void lend(Message& request, Time& loan);
  void end_loan(Time loan);

 private:
  struct Entry {
    Time used = 0;
    pinyard::Block memory;  // empty if it is only in the file
    std::optional<std::size_t> slot;
  };
  struct Resident {
    Key key;
    Time used;  // when it joined the queue
  };

  // These need the lock.
  pinyard::Block allocate_page();
  bool evict();
  std::size_t take_slot(Key key);
  void load(std::span<const Page> pages);
  void end_loans_of(const Entry& entry);

  pinyard::Endpoint& endpoint_;
  pinyard::Pool pool_;  // clients map it, but are no members

  std::mutex mutex_;
  SpillFile file_;
  Time now_ = 0;
  std::unordered_map<Key, Entry> entries_;
  std::deque<Resident> queue_;  // the pages in memory, in the order in which evict() looks at them
  std::vector<Key> slots_;      // what each was last written for; they are used in turn
  std::size_t next_slot_ = 0;
  std::map<Time, pinyard::Export> loans_;
};

}  // namespace kvstore
