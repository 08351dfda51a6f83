// A get from examples/kvstore, with the request and its reply.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "client.hpp"
#include "kvstore/requests.hpp"

namespace bench {
namespace {

// It ends with this process.
std::string start_server() {
  std::string name = "kvstore-bench-" + std::to_string(::getpid());
  std::array<int, 2> output{};
  if (::pipe(output.data()) != 0) throw std::runtime_error{"no pipe"};
  if (::fork() == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(output[1], STDOUT_FILENO);
    const std::string mebibytes = std::to_string(store_pages * page_size >> 20U);
    ::execl(SERVER, SERVER, name.c_str(), mebibytes.c_str(), "1", nullptr);
    ::_exit(127);
  }
  ::close(output[1]);
  char ready = 0;
  if (::read(output[0], &ready, 1) != 1) throw std::runtime_error{"the server did not start"};
  return name;
}

struct FilledStore {
  FilledStore() {
    for (std::size_t first = 0; first < store_pages; first += request_pages) {
      for (std::size_t i = 0; i < request_pages; ++i) {
        pages[i] = {first + i, i * page_size};
        std::ranges::fill(words_of(&memory[i * page_size]), first + i);
      }
      client.put(pages);
    }
  }

  std::string name = start_server();
  std::span<std::byte> memory = ordinary_pages(client_pages);
  kvstore::Client client{name, memory};
  std::array<kvstore::Page, request_pages> pages{};
};

void get(benchmark::State& state) {
  static FilledStore store;
  run_requests(state, store.memory, [&](std::span<const Wanted> request) {
    for (std::size_t i = 0; i < request.size(); ++i)
      store.pages[i] = {request[i].page, request[i].offset};
    store.client.get(store.pages);
  });
}
BENCHMARK(get)->UseRealTime();

}  // namespace
}  // namespace bench
