// Moving a model between engines, and cuDNN's descriptors. It runs with or without a GPU.
#include "../0.1/expect.hpp"
using namespace onednnl;

int main() {
  const Result<Engine> gpu = Engine::create({.kind = EngineKind::gpu});
  expect(gpu || gpu.error().code == Errc::unimplemented);
  const Engine engine = gpu ? *gpu : ok(Engine::create({.threads = 1}));
  const nn::Linear<f32> model{Tensor<f32, 2>::ones({2, 3}), Tensor<f32, 1>::ones({2})};
  const nn::Linear<f32> moved = ok(to(engine, model));
  expect(moved.weight.engine() == engine && !engine.name().empty());
  is(ok(compile(moved)(to(engine, Tensor<f32, 2>::ones({1, 3})))), {4, 4}, 0);
  expect(engine.wait().has_value());
  expect(engine.cache_blob().has_value() == (engine.kernels_built() > 0));

  const auto nhwc = ok(Descriptor<f32, 4>::channels_last({2, 3, 4, 5}));
  const Result<CudnnDescriptor> owned = to_cudnn(nhwc);
  expect(owned ? ok(from_cudnn<f32>(owned->get())) == nhwc
               : owned.error().code == Errc::unimplemented);
}
