// Runs random graphs eagerly and compiled in every way, and compares each with the reference.
// Usage: random_graphs [COUNT [FIRST_SEED]]
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "graphs/generator.hpp"

namespace {
char last_words[64];
std::size_t last_length = 0;

extern "C" void report_seed(int signal) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, last_words, last_length);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// What the shortest run of steps that fails by itself gets wrong, or else the whole program.
std::string shortest_fault(const harness::Program& program, const harness::Way& way,
                           const harness::Settings& settings) {
  // Static int8 is refused where it would change nothing.
  const bool can_cut = program.precision != reference::Precision::static_int8;
  for (std::size_t count = 1; can_cut && count < program.steps.size(); ++count) {
    for (std::size_t first = 0; first + count <= program.steps.size(); ++first) {
      const harness::Program part = program.excerpt(first, count);
      const std::string fault = harness::fault(part, way, settings);
      if (!fault.empty()) return fault + part.text();
    }
  }
  return harness::fault(program, way, settings) + program.text();
}

std::vector<harness::Way> ways_for(const harness::Program& program) {
  using enum reference::Precision;
  const reference::Precision precision = program.precision;
  std::vector<harness::Way> ways;
  // The integer precisions apply to constants alone, and none applies to eager calls.
  for (const harness::Way& way : harness::usable_ways())
    if (precision == f32 || way.constants || (precision == bf16 && way.compiled))
      ways.push_back(way);
  if (precision == f32 && harness::chosen_device().empty() && !is_coarse_in_partitions(program))
    ways.insert(ways.end(), std::begin(harness::partition_ways), std::end(harness::partition_ways));
  return ways;
}
}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t count = argc > 1 ? std::stoull(argv[1]) : 1000,
                      first = argc > 2 ? std::stoull(argv[2]) : 0;
  // Alone, a seed is left to a debugger or a sanitizer.
  if (count > 1)
    for (const int signal : {SIGSEGV, SIGFPE, SIGABRT, SIGBUS, SIGILL})
      std::signal(signal, report_seed);
  std::size_t steps = 0, failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    last_length =
        ("a signal at seed " + std::to_string(seed) + "\n").copy(last_words, sizeof last_words);
    const harness::Program program = graphs::generate(seed, graphs::Data::any);
    steps += program.steps.size();
    for (const harness::Way& way : ways_for(program)) {
      const harness::Settings settings{seed, seed % 8 == 0 ? 2 : 1};
      if (harness::fault(program, way, settings).empty()) continue;
      std::cout << "seed " << seed << ", " << shortest_fault(program, way, settings) << "\n"
                << std::flush;
      ++failures;
      break;
    }
  }
  std::cout << count << " graphs of " << steps << " ops in all: " << failures << " failures\n";
  return failures > 0;
}
