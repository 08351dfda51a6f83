// kvstore-demo NAME
//
// Puts the scattered pages of 16 requests in the store of that name, and gets them back elsewhere.
#include <cstdio>
#include <vector>

#include "client.hpp"

int main(int argc, char** argv) try {
  using kvstore::page_size;
  if (argc != 2) {
    std::fputs("usage: kvstore-demo NAME\n", stderr);
    return 2;
  }
  constexpr std::size_t requests = 16, pages_each = 256, words = page_size / sizeof(kvstore::Key);
  std::vector<kvstore::Key> memory(2 * pages_each * words);
  kvstore::Client store{argv[1], memory};

  // Every second page of the memory, from the first or from the second.
  const auto pages_of = [&](std::size_t request, std::size_t first) {
    std::vector<kvstore::Page> pages(pages_each);
    for (std::size_t i = 0; i < pages_each; ++i) {
      pages[i] = {request * pages_each + i, (2 * i + first) * page_size};
    }
    return pages;
  };
  const auto words_of = [&](const kvstore::Page& page) {
    return std::span{memory}.subspan(page.offset / page_size * words, words);
  };

  for (std::size_t request = 0; request < requests; ++request) {
    const auto pages = pages_of(request, 0);
    for (const kvstore::Page& page : pages) std::ranges::fill(words_of(page), page.key);
    store.put(pages);
  }
  std::size_t found = 0, wrong = 0;
  for (std::size_t request = 0; request < requests; ++request) {
    auto pages = pages_of(request, 1);
    pages.resize(store.get(pages));
    found += pages.size();
    for (const kvstore::Page& page : pages)
      wrong += std::ranges::count(words_of(page), page.key) != words ? 1 : 0;
  }
  std::printf("%zu of %zu pages came back, %zu wrong\n", found, requests * pages_each, wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "kvstore-demo: %s\n", failure.what());
  return 1;
}
