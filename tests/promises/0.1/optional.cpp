// The optional modules, as version 0.1 has them. Usage: optional FOLDER SCRATCH_FILE
#include <filesystem>

#include "expect.hpp"
import onednnl.mpi;
import onednnl.onnx;
using namespace onednnl;

using Matrix = Tensor<f32, 2>;
static_assert(onnx::signature_of_tensors<Matrix(Matrix)>);

int main(int argc, char** argv) {
  expect(argc == 3, "usage");
  // y = x [[1, 2, 3], [4, 5, 6]] + [10, 20, 30]
  const auto path = std::filesystem::path{argv[1]} / "affine.onnx";
  const Matrix x = Matrix::ones({1, 2});
  is(ok(ok(onnx::load<Matrix(Matrix)>(path, CompileOptions{}))(x)), {15, 27, 39});
  const onnx::Model model = ok(onnx::load(path, CompileOptions{}));
  onnx::Tensors given;
  given.set(model.inputs().at(0), x);
  is(ok(ok(model(given)).get<Matrix>(model.outputs().at(0))), {15, 27, 39});
  expect(!ok(model.profile(given)).steps.empty() && !model.explain().empty());

  const mpi::World world = ok(mpi::World::join());
  expect(world.rank() == 0 && world.size() == 1);
  TrainState<Matrix> state{x, Optimizer::sgd(x), Sampler{4, 2}};
  ok(world.share(state));
  ok(world.share(state.model));
  is(world.average(ok(world.agree(x.checked()))), {1, 1});
  ok(world.save(state, argv[2], SaveOptions{}));
}
