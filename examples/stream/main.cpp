// Opens the files, runs the job through a pool and then through a pipe, and prints both.

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cinttypes>
#include <csignal>
#include <stdexcept>

#include "stream.hpp"

namespace {

constexpr const char* usage =
    "usage: pinyard-stream [IN [OUT]]\n"
    "Streams IN to OUT through a shared pool and a second process. Either may be -.\n"
    "Without OUT it writes a scratch file and verifies it. Without IN it streams its own data\n"
    "several times, verifies it by checksum, and prints the medians.\n";
constexpr const char* verified = "verified: the output equals the input\n";

constexpr int timed_rounds = 5;
constexpr std::uint64_t sample_size = (256 << 20) + 1;
constexpr std::uint64_t most_through_pipe = 1 << 30;  // that copy needs scratch space

struct stat status_of(int file) {
  struct stat status {};
  ::fstat(file, &status);
  return status;
}

bool is_regular(int file) { return S_ISREG(status_of(file).st_mode); }

bool same_file(int a, int b) {
  return status_of(a).st_dev == status_of(b).st_dev && status_of(a).st_ino == status_of(b).st_ino;
}

int open_input(const std::string& path) {
  const int in = path == "-" ? STDIN_FILENO : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (in < 0) throw_errno("cannot open " + path);
  if (S_ISDIR(status_of(in).st_mode)) throw std::runtime_error{path + " is a folder"};
  return in;
}

int open_output(const std::string& path, int in) {
  const int out =
      path == "-" ? STDOUT_FILENO : ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (out < 0) throw_errno("cannot create " + path);
  if (!is_regular(out)) return out;
  if (same_file(in, out)) throw std::runtime_error{"IN and OUT are the same file"};
  if (path != "-" && ::ftruncate(out, 0) != 0) throw_errno("cannot empty " + path);
  return out;
}

void print_rate(std::FILE* report, const char* way, const Sent& sent) {
  std::fprintf(report, "%-8s%13" PRIu64 " bytes %7.0f MiB/s", way, sent.bytes,
               static_cast<double>(sent.bytes) / sent.seconds / (1 << 20));
  if (sent.method != nullptr) {
    std::fprintf(report, "   %s: %" PRIu64 " cache hits, %" PRIu64 " misses", sent.method,
                 sent.cache.hits, sent.cache.misses);
  }
  std::fputs("\n", report);
  std::fflush(report);
}

// An input that cannot be read twice is read back from the output.
void compare_with_pipe(std::FILE* report, const Job& job, std::uint64_t bytes) {
  const int source = is_regular(job.in) ? job.in : job.out;
  if (!is_regular(source)) {
    std::fputs("pipe    not measured: neither IN nor OUT can be read again\n", report);
    return;
  }
  const int in = open_input("/proc/self/fd/" + std::to_string(source));
  const int out = is_regular(job.out) ? scratch_file() : open_output("/dev/null", in);
  print_rate(report, "pipe", send_through_pipe({in, out, std::min(bytes, most_through_pipe)}));
}

void stream(const std::vector<std::string>& paths) {
  const int in = open_input(paths[0]);
  const int out = paths.size() < 2 ? scratch_file() : open_output(paths[1], in);
  const Job job{in, out, static_cast<std::uint64_t>(status_of(in).st_size)};
  std::FILE* report = same_file(out, STDOUT_FILENO) ? stderr : stdout;

  const Sent sent = send_through_pool(job);
  print_rate(report, "pinyard", sent);
  compare_with_pipe(report, job, sent.bytes);

  if (paths.size() < 2 && is_regular(in)) {
    if (!same_contents(in, out)) throw std::runtime_error{"the output differs from the input"};
    std::fputs(verified, report);
  }
}

Sent send_and_verify(Sent (*send)(const Job&), int sample, const Checksum& expected) {
  const int out = memory_file();
  const Sent sent = send({sample, out, sample_size, true});
  Checksum received;
  if (::pread(out, &received, sizeof received, 0) != sizeof received || received != expected) {
    throw std::runtime_error{"the output differs from the input"};
  }
  ::close(out);
  return sent;
}

// The first round is left out: it pays for the kernel's first touch of its memory.
Sent median_when_warm(std::vector<Sent> runs) {
  runs.erase(runs.begin());
  std::ranges::sort(runs, {}, &Sent::seconds);
  return runs[runs.size() / 2];
}

// No disk is timed, and the two ways take turns, so that they meet the same machine.
void stream_sample() {
  Checksum expected;
  const int sample = make_sample(sample_size, expected);
  std::vector<Sent> through_pool;
  std::vector<Sent> through_pipe;
  for (int round = 0; round <= timed_rounds; ++round) {
    through_pool.push_back(send_and_verify(send_through_pool, sample, expected));
    through_pipe.push_back(send_and_verify(send_through_pipe, sample, expected));
  }
  print_rate(stdout, "pinyard", median_when_warm(through_pool));
  print_rate(stdout, "pipe", median_when_warm(through_pipe));
  std::fputs(verified, stdout);
}

void be_receiver(void (*receive)(const Consumer&), bool only_checksum) {
  if (only_checksum) {
    Checksum checksum;
    receive([&](std::span<const std::byte> bytes) { checksum.add(bytes); });
    write_all(STDOUT_FILENO, std::as_bytes(std::span{&checksum, 1}));
  } else {
    receive([](std::span<const std::byte> bytes) { write_all(STDOUT_FILENO, bytes); });
  }
  if (::close(STDOUT_FILENO) != 0) throw_errno("cannot write the output");
}

}  // namespace

int main(int argc, char** argv) try {
  // Both would end the program without a word.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  const std::vector<std::string> words{argv + 1, argv + argc};
  const std::string first = words.empty() ? "" : words[0];
  if (words.empty()) {
    stream_sample();
  } else if (first == "--receive" || first == "--drain") {
    be_receiver(first == "--receive" ? receive_through_pool : receive_through_pipe,
                words.back() == "--checksum");
  } else if (first == "--help" || first == "-h") {
    std::fputs(usage, stdout);
  } else if (words.size() > 2 || first.starts_with("--")) {
    std::fputs(usage, stderr);
    return 2;
  } else {
    stream(words);
  }
  return 0;
} catch (const AlreadyReported&) {
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%spinyard-stream: %s\n", ::isatty(STDERR_FILENO) ? "\r\033[K" : "",
               error.what());
  return 1;
}
