// The CUDA engine with its user's objects, on a GPU or on the simulator.
#include <cuda.h>
#include <dlfcn.h>
#include <dlpack/dlpack.h>

#include <map>

#include "devices/support.hpp"
import onednnl.generated;

using namespace devices;

namespace {
/// The first GPU, as a user of CUDA has it.
struct UsersGpu {
  generated::SharedLibrary library{"libcuda.so.1", "CUDA"};
#define SPELLED(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::name) name = library[SPELLED(name)];
  // clang-format off
  FUNCTION(cuInit) FUNCTION(cuDevicePrimaryCtxRetain) FUNCTION(cuCtxPushCurrent)
  FUNCTION(cuCtxPopCurrent) FUNCTION(cuStreamCreate) FUNCTION(cuStreamSynchronize)
  FUNCTION(cuStreamQuery) FUNCTION(cuMemAlloc) FUNCTION(cuMemFree) FUNCTION(cuMemcpyHtoDAsync)
  FUNCTION(cuMemcpyDtoHAsync)
  // clang-format on
#undef FUNCTION
#undef SPELLED
                  CUcontext context = nullptr;
  CUstream stream = nullptr;

  UsersGpu() {
    REQUIRE((cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS));
    cuCtxPushCurrent(context);
    REQUIRE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  }
  ~UsersGpu() { cuCtxPopCurrent(&context); }

  void* allocate(std::size_t bytes) const {
    CUdeviceptr block = 0;
    cuMemAlloc(&block, bytes);
    return reinterpret_cast<void*>(block);  // NOLINT(performance-no-int-to-ptr)
  }
  static CUdeviceptr address(void* block) { return reinterpret_cast<CUdeviceptr>(block); }
};

/// How often the simulator has seen a call. It skips the test on a real GPU.
int calls_of(const char* function) {
  const auto count = reinterpret_cast<int (*)(const char*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulated_calls"));
  if (!count) SKIP("only the simulator counts calls");
  return count(function);
}
}  // namespace

TEST_CASE("an engine takes its user's stream and allocator", "[cuda]") {
  const UsersGpu gpu;
  std::map<void*, std::size_t> live;
  void* newest = nullptr;
  {
    const EngineScope scope{
        ok(Engine::create({.kind = EngineKind::cuda,
                           .allocate = [&](std::size_t bytes, std::size_t) -> void* {
                             if (bytes > 1 << 20) return nullptr;
                             live[newest = gpu.allocate(bytes)] = bytes;
                             return newest;
                           },
                           .free =
                               [&](void* block, std::size_t bytes, std::size_t) {
                                 CHECK(live.extract(block).mapped() == bytes);
                                 gpu.cuMemFree(gpu.address(block));
                               },
                           .device = 0,
                           .stream = gpu.stream}))};
    const Vector x = make<f32, 1>({1, 2, 3}, {3}), y = concat<0>(x, x);
    void* const block = newest;
    // What the user queues next on the stream comes after our work.
    float seen[6] = {};
    gpu.cuMemcpyDtoHAsync(seen, gpu.address(block), sizeof seen, gpu.stream);
    gpu.cuStreamSynchronize(gpu.stream);
    CHECK(seen[5] == 3);
    check_error(Vector::ones({1 << 20}) * 2, Errc::out_of_memory, {"out of memory"});
  }
  CHECK(live.empty());
  check_error(Engine::create({.kind = EngineKind::cuda, .device = 99}), Errc::invalid_arguments,
              {"no CUDA device 99"});
  check_error(Engine::create({.kind = EngineKind::cuda, .stream = 0}), Errc::invalid_arguments,
              {"cudaStream_t"});
  CHECK(ok(Engine::create({.kind = EngineKind::gpu})).kind() == EngineKind::cuda);
}

TEST_CASE("DLPack shares a GPU's memory in both directions", "[cuda]") {
  static const UsersGpu* gpu = nullptr;
  static int deleted = 0;
  const UsersGpu own;
  gpu = &own;
  const float numbers[] = {1, 2, 3, 4};
  std::int64_t shape = 3;
  DLManagedTensorVersioned theirs{
      .version = {1, 0},
      .manager_ctx = nullptr,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            deleted += gpu->cuStreamQuery(gpu->stream) == CUDA_SUCCESS;
            gpu->cuMemFree(gpu->address(self->dl_tensor.data));
          },
      .flags = 0,
      .dl_tensor = {own.allocate(16), {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &shape, nullptr, 4}};
  own.cuMemcpyHtoDAsync(own.address(theirs.dl_tensor.data), numbers, 16, own.stream);

  const EngineScope scope{ok(Engine::create({.kind = EngineKind::cuda, .stream = own.stream}))};
  Vector x = ok(from_dlpack<Vector>(DLPack<DLManagedTensorVersioned>{&theirs}));
  CHECK(ok(to_dlpack<DLManagedTensorVersioned>(x))->dl_tensor.data ==
        static_cast<char*>(theirs.dl_tensor.data) + 4);
  const Vector y = x * 2;
  x = {};
  CHECK(deleted == 1);  // And not before the product had read it.
  const auto shared = ok(to_dlpack<DLManagedTensorVersioned>(y));
  CHECK(
      (shared->dl_tensor.device.device_type == kDLCUDA && shared->dl_tensor.device.device_id == 0));
  // What is written there shows in the tensor, so it is no copy.
  own.cuMemcpyHtoDAsync(own.address(shared->dl_tensor.data), numbers, 4, own.stream);
  CHECK(values(y) == std::vector<double>{1, 6, 8});

  theirs.deleter = nullptr;
  theirs.dl_tensor.device.device_id = 7;
  check_error(from_dlpack<Vector>(DLPack<DLManagedTensorVersioned>{&theirs}), Errc::unimplemented,
              {"CUDA device 7", "CUDA device 0"});
}

TEST_CASE("the libraries take products, convolutions and attention, in TF32 only if allowed",
          "[cuda]") {
  const EngineScope scope{chosen_engine()};
  // TF32 has no room for the second term.
  const Images x = Images::full({8, 64, 16, 16}, 1 + 0x1p-13) * 1,
               weight = Images::ones({64, 64, 1, 1}) * 1;
  const auto check_modes = [&](const char* kernel, const auto& function) {
    for (const FpmathMode mode : {FpmathMode::strict, FpmathMode::tf32}) {
      const auto fast = compile(function, {.attributes = {.fpmath_mode = mode}});
      const double sum = values(fast(x)).back();
      INFO(fast.explain());
      CHECK(has(fast.explain(), kernel));
      CHECK(has(fast.explain(), "TF32") == (mode == FpmathMode::tf32));
      CHECK((sum == 64 + 0x1p-7 || (mode == FpmathMode::tf32 && sum == 64)));
    }
  };
  check_modes("[cuDNN convolution", [&](const Images& y) { return relu(conv(y, weight)); });
  check_modes("[cuBLASLt matmul", [&](const Images& y) {
    return linear(reshape(y, Shape<2>{-1, 64}), flatten<1>(weight), Vector::zeros({64}));
  });

  Rng rng{1};
  const auto q = cast<bf16>(Images::normal(rng, {1, 2, 64, 64}));
  const auto attend = [](const Tensor<bf16, 4>& y) { return attention(y, y, y); };
  const auto fast = compile(attend);
  check_near(values(fast(q)), values(attend(to(ok(Engine::create()), q))), 2e-2);
  CHECK(has(fast.explain(), "[cuDNN attention"));
}

TEST_CASE("a plan that comes again is one launch of a graph, and the host does not wait",
          "[cuda]") {
  const EngineScope scope{chosen_engine()};
  const auto step =
      compile([](Matrix& state, const Matrix& x) { state = cumsum<0>(matmul(x, x)) + state; });
  Matrix state = Matrix::zeros({4, 4}) * 1;
  const Matrix x = Matrix::ones({4, 4}) * 1;
  for (int turn = 0; turn < 3; ++turn) ok(step(state, x));
  const int graphs = calls_of("cuGraphLaunch"), kernels = calls_of("cuLaunchKernel"),
            waits = calls_of("cuStreamSynchronize");
  for (int turn = 0; turn < 7; ++turn) ok(step(state, x));
  CHECK(calls_of("cuGraphLaunch") == graphs + 7);
  CHECK(calls_of("cuLaunchKernel") == kernels);
  CHECK(calls_of("cuStreamSynchronize") == waits);
  CHECK(values(state).back() == 160);
}

TEST_CASE("a graph that fails to launch leaves the state as it was", "[cuda]") {
  const EngineScope scope{chosen_engine()};
  const auto refuse = reinterpret_cast<void (*)()>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulate_refused_graph"));
  if (!refuse) SKIP("only the simulator fails on request");
  const auto step = compile([](Vector& log, const Vector& x) { update_slice<0>(log, x * 2, 0); });
  Vector log = make<f32, 1>({1, 2}, {2});
  const Vector x = Vector::full({1}, 3);
  ok(step(log, x));
  refuse();
  check_error(step(log, x), Errc::out_of_memory, {"launch a graph"});
  CHECK(values(log) == std::vector<double>{6, 2});
}
