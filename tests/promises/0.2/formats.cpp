// Opens a file of each kind that version 0.2 was the first to write. The other files of its folder
// are for 0.1/stored.cpp. Usage: formats FOLDER SCRATCH_FOLDER [write]
#include <filesystem>
#include <fstream>
#include <string>

#include "../0.1/expect.hpp"
using namespace onednnl;

namespace {
using Path = std::filesystem::path;
using Matrix = Tensor<f32, 2>;

struct Model {
  nn::Linear<f32> q_proj;
};

/// Plain weights with their layer's settings, and doubles.
void settings(const Path& path, bool writing) {
  using Signal = Tensor<f64, 3>;
  const nn::Conv1d<f64> saved{.weight = Signal::full({1, 1, 2}, 0.1), .options = {.stride = 2}};
  if (writing) ok(save(saved, path));
  nn::Conv1d<f64> layer;
  ok(load(layer, path));
  is(layer(reshape(arange<f64>(4), {1, 1, 4})), {0.1, 0.5}, 1e-14);
}

void adapter(const Path& folder, bool writing) {
  const Model model{{ok(Matrix::from({1, 2}, {1, 2}))}};
  const Lora saved{{{"q_proj", ok(Matrix::from({3, 4}, {1, 2})), Matrix::full({1, 1}, 5)}}, 2};
  if (writing) ok(saved.write(folder));
  is(ok(merge_lora(model, ok(Lora::read(folder)))).q_proj.weight, {31, 42});
}

/// A run that adds times keeps each line that the file had.
void timings(const Path& path, const Path& copy, bool writing) {
  const auto measure = [](const Path& file, Extent rows) {
    const auto fast = compile(nn::Linear<f32>{Matrix::ones({64, 64})},
                              {.measure_kernels = true, .timings_file = file});
    is(ok(fast(Matrix::ones({rows, 64}))), Numbers(rows * 64, 64));
  };
  if (writing) measure(path, 8);
  std::filesystem::copy_file(path, copy, std::filesystem::copy_options::overwrite_existing);
  measure(copy, 16);
  std::ifstream before{path}, after{copy};
  std::string all, line;
  std::getline(after, all, '\0');
  while (std::getline(before, line))
    expect(all.find(line.substr(0, line.find_last_not_of("},") + 1)) != std::string::npos, line);
}
}  // namespace

int main(int argc, char** argv) {
  expect(argc > 2, "usage");
  const Path folder = argv[1], scratch = argv[2];
  std::filesystem::create_directories(scratch);
  for (const char* name : {"settings.safetensors", "settings.npz"})
    settings(folder / name, argc > 3);
  adapter(folder / "lora", argc > 3);
  timings(folder / "timings-1.json", scratch / "timings.json", argc > 3);
}
