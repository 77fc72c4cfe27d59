// The commands of the program, many to a process: starting one takes longer than a small model
// does. It reads a model, an inputs file and an outputs file, each on a line. Without the last it
// explains. ONEDNNL_DEVICE stands for --device.
#include <cstdlib>
#include <iostream>
#include <string>

#include "commands.hpp"
#include "harness/kernels.hpp"

int main() {
  harness::choose_kernels();
  cli::Arguments arguments;
  const char* device = std::getenv("ONEDNNL_DEVICE");
  arguments.device = device ? device : "cpu";
  arguments.threads = device ? 0 : 1;
  while (std::getline(std::cin, arguments.model) && std::getline(std::cin, arguments.inputs) &&
         std::getline(std::cin, arguments.outputs)) {
    const int code = cli::execute(
        arguments.outputs.empty() ? cli::Command::explain : cli::Command::run, arguments);
    std::cout << "exit " << code << '\n' << std::flush;
  }
}
