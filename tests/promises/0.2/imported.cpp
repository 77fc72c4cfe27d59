// The settings of an ONNX model. Usage: imported FOLDER
#include <filesystem>

#include "../0.1/expect.hpp"
import onednnl.onnx;
using namespace onednnl;

int main(int /*argc*/, char** argv) {
  using Matrix = Tensor<f32, 2>;
  const auto path = std::filesystem::path{argv[1]} / "affine.onnx";
  const onnx::RunOptions settings{.seed = 1, .max_trips = 10, .max_open_trips = 5};
  is(ok(ok(onnx::load<Matrix(Matrix)>(path, {}, settings))(Matrix::ones({1, 2}))), {15, 27, 39});
  const onnx::Model model = ok(onnx::load(path, {}, settings));
  expect(model(onnx::Tensors{}.set("x", Matrix::ones({1, 2}))) && model.cached_plans() == 1);
}
