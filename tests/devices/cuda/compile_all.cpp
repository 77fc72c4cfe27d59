// Compiles for sm_90, with NVRTC, every kernel that PoCL has built in the tests before this one.
// Usage: compile_all POCL_CACHE_DIR
#include <algorithm>
#include <any>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <set>
#include <thread>
#include <vector>
import onednnl.core;
import onednnl.cuda;
import onednnl.generated;

using namespace onednnl;

int main(int argc, char** argv) {
  const std::string prelude = generated::in_dialect(generated::Dialect::opencl, "");
  std::set<std::string> distinct;
  std::error_code absent;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{argv[argc - 1], absent}) {
    if (entry.path().extension() != ".cl") continue;
    std::ifstream file{entry.path()};
    const std::string source{std::istreambuf_iterator<char>{file}, {}};
    if (source.starts_with(prelude)) distinct.insert(source.substr(prelude.size()));
  }
  const std::vector<std::string> kernels{distinct.begin(), distinct.end()};
  std::atomic<std::size_t> next = 0, failures = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < kernels.size(); i = next++) {
      const core::Status fault = core::attempt({}, [&] {
        core::check(cuda::compile(kernels[i], 90).starts_with("\177ELF"), Errc::unknown,
                    "it gave no cubin");
      });
      if (fault && ++failures <= 3) std::cout << fault->message + '\n' + kernels[i];
    }
  };
  std::vector<std::jthread> threads(std::max(std::thread::hardware_concurrency(), 1U));
  for (std::jthread& thread : threads) thread = std::jthread{work};
  threads.clear();
  std::cout << kernels.size() << " kernels, of which " << failures << " do not compile\n";
  if (kernels.empty()) std::cout << "run it together with the tests of the suite opencl\n";
  return failures > 0 || kernels.empty();
}
