#include "protocol.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <stdexcept>

namespace {
using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void answer(double milliseconds) { std::cout << milliseconds << '\n' << std::flush; }
}  // namespace

std::pair<std::size_t, std::string> split_key(const std::string& key) {
  const std::size_t slash = key.find('/');
  return {std::stoul(key), slash == std::string::npos ? "" : key.substr(slash + 1)};
}

int serve(int argc, char** argv, const std::function<Contestant(const Arguments&)>& make) try {
  if (argc != 7) throw std::runtime_error{"this program is started by ./dev bench"};
  const auto start = Clock::now();
  const Contestant run = make({argv[1], argv[2], argv[3], argv[4], std::stoi(argv[5]), argv[6]});
  run(0, nullptr);
  answer(milliseconds_since(start));

  for (std::size_t begin = 0, end = 0, passes = 0; std::cin >> begin >> end >> passes;) {
    std::vector<float> kept;
    std::vector<double> times(std::max<std::size_t>(passes, 1));
    for (double& time : times) {
      const auto pass = Clock::now();
      for (std::size_t i = begin; i < end; ++i) run(i, passes == 0 ? &kept : nullptr);
      time = milliseconds_since(pass);
    }
    if (passes == 0)
      std::ofstream{argv[4]}.write(reinterpret_cast<char*>(kept.data()), std::ssize(kept) * 4);
    std::sort(times.begin(), times.end());
    answer(times[passes / 2]);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}
