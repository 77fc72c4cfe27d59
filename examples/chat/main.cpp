#include <iostream>
#include <string>
#include <vector>

import onednnl.models;
using namespace onednnl;

int main(int argc, char** argv) {
  auto model = models::read_generator(argc > 1 ? argv[1] : "model.gguf");
  if (!model) return std::cerr << model.error().message << '\n', 1;
  const auto print = [](std::string_view piece) { return bool(std::cout << piece << std::flush); };
  std::vector<text::Message> messages;
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    messages.push_back({"user", line});
    const auto answer = model->generate({.messages = messages, .on_text = print});
    if (!answer) return std::cerr << answer.error().message << '\n', 1;
    if (answer->error) return std::cerr << '\n' << answer->error->message << '\n', 1;
    messages.push_back({"assistant", answer->text});
  }
}
