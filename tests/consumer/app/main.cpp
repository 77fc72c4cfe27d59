#include <filesystem>
#include <iostream>
#include <iterator>
#include <vector>
import onednnl;
using namespace onednnl;

namespace {
using Image = Tensor<f32, 4>;

Result<std::vector<float>> run_graph() {
  const auto weight = Image::from({1.0f, 0.0f, -2.0f, 1.0f}, {1, 1, 2, 2});
  if (!weight) return Failure{weight.error()};
  Graph graph;
  const auto x = graph.input<f32, 4>({1, 1, 3, 3});
  const auto image =
      Image::from({9.0f, 1.0f, 4.0f, 2.0f, 7.0f, 3.0f, 8.0f, 0.0f, 6.0f}, {1, 1, 3, 3});
  return graph.compile(inputs(x), relu(conv(x, *weight)) + 0.5f, {.route = Route::graph})
      .and_then([&](const auto& plan) { return plan(image); })
      .and_then([](const Image& y) { return y.to_vector(); });
}

auto thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// Wrong OpenMP flags fail silently: the library's own loops stay on one thread, or oneDNN starts a
// second pool that fights the first for the cores.
bool shares_one_pool() {
  const auto engine = Engine::create({.threads = 2});
  if (!engine) return false;
  const EngineScope scope{*engine};
  const auto before = thread_count();
  const auto x = exp(Image::zeros({1, 32, 128, 128}));
  const auto own = thread_count() - before;
  const auto y = conv(x, Image::full({32, 32, 2, 2}, 1.0f));  // One that oneDNN runs.
  const auto all = thread_count() - before;
  std::cout << "new threads: " << own << " after exp, " << all << " after conv\n";
  return y.checked() && own == 1 && all == 1;
}
}  // namespace

int main() {
  if (!shares_one_pool()) return 1;
  const auto values = run_graph();
  if (!values) {
    std::cerr << values.error().text() << '\n';
    return 1;
  }
  for (const float value : *values) std::cout << value << '\n';
  return *values == std::vector{12.5f, 0.5f, 0.5f, 13.5f} ? 0 : 1;
}
