// The commands of the `onednnl` program.
#pragma once
#include <string>

namespace cli {
struct Arguments {
  std::string model;
  std::string inputs;  ///< If empty, inputs are made up.
  std::string outputs;
  std::string svg;
  std::string trace;
  std::string precision = "f32";
  std::string route = "fastest";
  std::string device = "cpu";
  std::string kernel_cache;
  int threads = 0;
  double seconds = 1;
  bool json = false;
  bool profile = false;
};

enum class Command { inspect, run, bench, explain };

/// Prints the result or the error, and returns the exit code.
int execute(Command command, const Arguments& arguments);
}  // namespace cli
