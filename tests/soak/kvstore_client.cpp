// soak-kvstore-client NAME NUMBER
//
// Puts and gets at random until it is killed, and prints how many pages it has checked. It reads
// every client's keys, but writes only its own, and so knows which version those must have.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "client.hpp"

namespace {

using kvstore::Key;
using kvstore::Page;
using kvstore::page_size;

constexpr Key clients = 4;
constexpr Key keys_each = 640;
constexpr std::size_t room = 64;  // pages
constexpr std::size_t words = page_size / sizeof(Key);

// A page begins with its version.
Key word_of(Key key, Key version, std::size_t place) {
  return place == 0 ? version : (key << 32U ^ version) * 0x9e3779b97f4a7c15 + place;
}

class Session {
 public:
  Session(const char* store, Key number) : number_{number}, client_{store, memory_} {}

  void put() {
    const std::vector<Page> pages = some_pages_of(number_);
    const Key version = random_() | 1U;
    for (const Page& page : pages) {
      Key* const content = at(page);
      for (std::size_t i = 0; i < words; ++i) content[i] = word_of(page.key, version, i);
      versions_[page.key] = version;
    }
    client_.put(pages);
  }

  std::size_t get() {
    std::vector<Page> pages = some_pages_of(random_() % clients);
    for (const Page& page : pages) std::fill_n(at(page), words, 0);
    pages.resize(client_.get(pages));
    for (const Page& page : pages) {
      const Key* const content = at(page);
      const Key version = versions_[page.key] != 0 ? versions_[page.key] : content[0];
      for (std::size_t i = 0; i < words; ++i) {
        if (content[i] == word_of(page.key, version, i)) continue;
        throw std::logic_error{"word " + std::to_string(i) + " of a page is wrong"};
      }
    }
    return pages.size();
  }

 private:
  Key* at(const Page& page) { return &memory_[page.offset / sizeof(Key)]; }

  std::vector<Page> some_pages_of(Key client) {
    Key key = client * keys_each + random_() % (keys_each - room);
    std::size_t place = random_();
    std::vector<Page> pages(1 + random_() % room);
    for (Page& page : pages) page = {key++, (place += 37) % room * page_size};
    return pages;
  }

  Key number_;
  std::mt19937_64 random_{std::random_device{}()};
  std::vector<Key> versions_ = std::vector<Key>(clients * keys_each);  // 0: unknown
  std::vector<Key> memory_ = std::vector<Key>(room * words);
  kvstore::Client client_;
};

void work_until_the_server_ends(const char* store, Key number) try {
  for (Session session{store, number};;) {
    session.put();
    std::printf("%zu\n", session.get() + session.get());
    std::fflush(stdout);
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
} catch (const pinyard::BadResultAccess& failure) {
  if (failure.error().code() != pinyard::Errc::gone) throw;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument{"usage: soak-kvstore-client NAME NUMBER"};
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds{10})) {
    work_until_the_server_ends(argv[1], std::stoul(argv[2]) % clients);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "soak-kvstore-client: %s\n", failure.what());
  return 1;
}
