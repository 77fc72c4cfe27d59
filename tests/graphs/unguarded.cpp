// Shows that the random graphs are strong enough: with the fusion guards off, they must find the
// faults that oneDNN is known to have. Usage: unguarded [COUNT]
// Without a count it stops once it has found those that show on every x86 CPU.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <stdexcept>
#include <utility>

#include "graphs/generator.hpp"

namespace {
using harness::Program;

enum Verdict { right, wrong = 10, refused, killed };

Verdict verdict_here(const Program& program, std::uint64_t seed, bool guarded) {
  for (const harness::Way& way : harness::ways) {
    const harness::Settings settings{seed, 1, guarded};
    if (!way.graph_route || harness::fault(program, way, settings).empty()) continue;
    return harness::run(program, way, settings).error.empty() ? wrong : refused;
  }
  return right;
}

/// In a child process, because some faults are signals.
Verdict verdict(const Program& program, std::uint64_t seed, bool guarded = false) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    close(STDERR_FILENO);
    alarm(60);
    _exit(verdict_here(program, seed, guarded));
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) throw std::runtime_error{"cannot fork"};
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : killed;
  return code == right || code == wrong || code == refused ? static_cast<Verdict>(code) : killed;
}

/// What goes wrong, and the shortest run of ops that shows it and is right under the guards.
std::string diagnose(const Program& program, std::uint64_t seed) {
  for (std::size_t count = 2; count <= program.steps.size(); ++count) {
    for (std::size_t first = 0; first + count <= program.steps.size(); ++first) {
      const Program part = program.excerpt(first, count);
      const Verdict found = verdict(part, seed);
      if (found == right || verdict(part, seed, true) != right) continue;
      std::string text = found == wrong ? "wrong:" : found == refused ? "refused:" : "signal:";
      for (const auto& step : part.steps) text += " " + step.call.op;
      return text;
    }
  }
  return "only in the whole graph";
}

struct Known {
  const char* name;
  std::vector<std::string> starts;  ///< Of its diagnoses.
  bool everywhere = true;           ///< Whether it shows on every x86 CPU, and so must be found.
  bool found = false;
};
}  // namespace

int main(int argc, char** argv) {
  Known known[] = {{"a broadcast operand after a product",
                    {"wrong: matmul add", "wrong: matmul multiply", "wrong: linear add",
                     "wrong: linear multiply"}},
                   // In the NCX format, which is the one that we lower to, this needs AVX-512.
                   {"a sum or product after a pool",
                    {"wrong: max_pool add", "wrong: max_pool multiply", "wrong: avg_pool add",
                     "wrong: avg_pool multiply"},
                    false},
                   {"a sum after a norm", {"refused: layer_norm add", "refused: group_norm add"}}};
  const std::uint64_t count = argc > 1 ? std::stoull(argv[1]) : 2000;
  int missing = 0;
  for (const Known& fault : known) missing += fault.everywhere;
  for (std::uint64_t seed = 0; seed < count && (missing > 0 || argc > 1); ++seed) {
    const Program program = graphs::generate(seed, graphs::Data::ordinary);
    if (verdict(program, seed) == right) continue;
    const std::string diagnosis = diagnose(program, seed);
    std::cout << "seed " << seed << ", " << diagnosis << '\n';
    for (Known& fault : known)
      for (const std::string& start : fault.starts)
        if (diagnosis.starts_with(start) && !std::exchange(fault.found, true))
          missing -= fault.everywhere;
  }
  for (const Known& fault : known)
    std::cout << (fault.found ? "found: " : "NOT FOUND: ") << fault.name << '\n';
  return missing > 0;
}
