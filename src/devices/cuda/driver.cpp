// CUDA's driver: one stream, and a graph for each work that comes again.
module;
#include <cuda.h>

#include <any>
#include <mutex>

#include "base/standard.hpp"
module onednnl.cuda;

namespace onednnl::cuda {
namespace {
using core::check;
using core::option_as;
using generated::Program;

struct Cuda {
  generated::SharedLibrary library{"libcuda.so.1", "NVIDIA's driver"};
// Many names are macros for a function's present version.
#define SPELLED(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::name) name = library[SPELLED(name)];
  // clang-format off
  FUNCTION(cuInit) FUNCTION(cuGetErrorName) FUNCTION(cuDeviceGet) FUNCTION(cuDeviceGetCount)
  FUNCTION(cuDeviceGetName) FUNCTION(cuDeviceGetAttribute) FUNCTION(cuDeviceTotalMem)
  FUNCTION(cuDevicePrimaryCtxRetain) FUNCTION(cuDevicePrimaryCtxRelease)
  FUNCTION(cuCtxPushCurrent) FUNCTION(cuCtxPopCurrent)
  FUNCTION(cuStreamCreate) FUNCTION(cuStreamDestroy) FUNCTION(cuStreamGetCtx)
  FUNCTION(cuStreamSynchronize) FUNCTION(cuStreamBeginCapture) FUNCTION(cuStreamEndCapture)
  FUNCTION(cuGraphInstantiateWithFlags) FUNCTION(cuGraphLaunch) FUNCTION(cuGraphDestroy)
  FUNCTION(cuGraphExecDestroy)
  FUNCTION(cuMemAlloc) FUNCTION(cuMemFree) FUNCTION(cuMemcpyHtoDAsync) FUNCTION(cuMemcpyDtoHAsync)
  FUNCTION(cuModuleLoadData) FUNCTION(cuModuleUnload) FUNCTION(cuModuleGetFunction)
  FUNCTION(cuLaunchKernel)
  // clang-format on
#undef FUNCTION
#undef SPELLED
};

const Cuda& cu() {
  static const Cuda& functions = *new Cuda;
  return functions;
}

void must(CUresult status, const char* what) {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  cu().cuGetErrorName(status, &name);
  const bool is_full = status == CUDA_ERROR_OUT_OF_MEMORY;
  const bool is_absent = status == CUDA_ERROR_NO_DEVICE || status == CUDA_ERROR_STUB_LIBRARY;
  core::fail(is_full     ? Errc::out_of_memory
             : is_absent ? Errc::unimplemented
                         : Errc::runtime_error,
             "{}CUDA cannot {}: {}", is_full ? "out of memory: " : "", what,
             name ? std::string{name} : core::describe(static_cast<int>(status)));
}

constexpr std::size_t block_alignment = 256, max_graphs = 256;

CUdeviceptr pointer_of(core::Address address) {
  return reinterpret_cast<CUdeviceptr>(address.memory) + address.offset;
}

/// A device's primary context, which CUDA's runtime and PyTorch use too.
class Context {
 public:
  explicit Context(int ordinal) {
    int count = 0;
    must(cu().cuInit(0), "start");
    must(cu().cuDeviceGetCount(&count), "count the GPUs");
    check(ordinal >= 0 && ordinal < count, Errc::invalid_arguments,
          "there is no CUDA device {}: the machine has {}", ordinal, count);
    must(cu().cuDeviceGet(&device, ordinal), "open the GPU");
    must(cu().cuDevicePrimaryCtxRetain(&handle, device), "make a context");
  }
  ~Context() { cu().cuDevicePrimaryCtxRelease(device); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Makes it this thread's, until the result goes.
  auto enter() const {
    must(cu().cuCtxPushCurrent(handle), "use its context");
    const auto leave = [](CUcontext left) { cu().cuCtxPopCurrent(&left); };
    return std::unique_ptr<CUctx_st, decltype(leave)>{handle};
  }

  CUdevice device = 0;
  CUcontext handle = nullptr;
};

template <class Handle>
using Held = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

struct Loaded {
  std::string cubin;
  Held<CUmodule> code;
  CUfunction function;
};

class CudaDriver final : public generated::Driver, Queue {
 public:
  CudaDriver(const EngineOptions& options, int ordinal)
      : context_(ordinal), allocate_(options.allocate), free_(options.free) {
    const auto current = context_.enter();
    char name[256] = {};
    std::size_t memory = 0;
    must(cu().cuDeviceGetName(name, sizeof name - 1, context_.device), "name the GPU");
    must(cu().cuDeviceTotalMem(&memory, context_.device), "measure the GPU's memory");
    architecture_ = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    traits = {.kind = EngineKind::cuda,
              .name = core::text("the CUDA device {} ({})", ordinal, name),
              .identity = core::text("sm_{} ({})", architecture_, compiler_identity()),
              .ordinal = ordinal,
              .memory = static_cast<Extent>(memory)};

    recorder_ = new_stream();
    if (const auto given = option_as<CUstream>(options.stream, "stream", "a cudaStream_t")) {
      CUcontext owner = nullptr;
      must(cu().cuStreamGetCtx(*given, &owner), "use the stream");
      check(owner == context_.handle, Errc::invalid_arguments,
            "the stream is not one of {}: `device` has to name the stream's", traits.name);
      check(*given != CU_STREAM_PER_THREAD, Errc::invalid_arguments,
            "the stream is another one on each thread, and an engine has one queue");
      stream_ = *given;
    } else {
      stream_ = (own_stream_ = new_stream()).get();
    }
    launches_ = stream_;

    // Without a library, the generated kernels do its work.
    for (const auto open : {open_blas, open_dnn})
      core::attempt({}, [&] { libraries.push_back(open(*this)); });
  }
  ~CudaDriver() override {
    core::attempt({}, [&] {
      const auto current = context_.enter();
      drain();
      graphs_.clear();
      libraries.clear();
      loaded_.clear();
    });
  }

  Program build(std::string_view kernel) override { return load(compile(kernel, architecture_)); }
  Program load(std::string_view binary) override {
    const auto current = context_.enter();
    auto loaded = std::make_unique<Loaded>(std::string{binary},
                                           Held<CUmodule>{nullptr, cu().cuModuleUnload}, nullptr);
    CUmodule code = nullptr;
    must(cu().cuModuleLoadData(&code, loaded->cubin.data()), "load a kernel");
    loaded->code.reset(code);
    must(cu().cuModuleGetFunction(&loaded->function, code, generated::kernel_name),
         "find a kernel");
    return reinterpret_cast<Program>(loaded_.emplace_back(std::move(loaded)).get());
  }
  std::string binary(Program program) override { return reinterpret_cast<Loaded*>(program)->cubin; }

  core::Memory allocate(Extent size) override {
    const auto current = context_.enter();
    if (allocate_) {
      auto* const block = static_cast<core::Memory>(allocate_(size, block_alignment));
      if (pointer_of({block}) % block_alignment == 0) return block;
      free(block, size);
      core::fail(Errc::invalid_arguments, "the allocator ignored the alignment of {} bytes",
                 block_alignment);
    }
    CUdeviceptr block = 0;
    const CUresult status = cu().cuMemAlloc(&block, size);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    must(status, "allocate");
    return reinterpret_cast<core::Memory>(block);  // NOLINT(performance-no-int-to-ptr)
  }
  void free(core::Memory memory, Extent size) noexcept override {
    core::attempt({}, [&] {
      const auto current = context_.enter();
      if (free_)
        free_(memory, size, block_alignment);
      else
        cu().cuMemFree(pointer_of({memory}));
    });
  }
  // The driver has copied pageable memory by the time that it returns.
  void upload(std::vector<std::byte> from, core::Address to) override {
    const auto current = context_.enter();
    must(cu().cuMemcpyHtoDAsync(pointer_of(to), from.data(), from.size(), stream_),
         "write to the device");
  }
  void download(core::Address from, std::span<std::byte> to) override {
    const auto current = context_.enter();
    must(cu().cuMemcpyDtoHAsync(to.data(), pointer_of(from), to.size(), stream_),
         "read from the device");
    finish();
  }

  void launch(Program program, Extent groups, std::span<const core::Memory> buffers,
              std::span<const Extent> numbers) override {
    const auto current = context_.enter();
    std::vector<void*> parameters;
    for (const core::Memory& buffer : buffers)
      parameters.push_back(static_cast<void*>(const_cast<core::Memory*>(&buffer)));
    parameters.push_back(const_cast<Extent*>(numbers.data()));
    must(cu().cuLaunchKernel(reinterpret_cast<Loaded*>(program)->function, groups, 1, 1,
                             generated::group_size, 1, 1, 0, launches_, parameters.data(), nullptr),
         "launch a kernel");
  }

  // A graph holds addresses, so it pays only for work that comes again with the same ones. The
  // first run also lets the libraries load their code, which they should not do in a capture.
  void replay(const core::Digest& key, core::FunctionRef<void()> launches) override {
    const auto current = context_.enter();
    if (graphs_.size() >= max_graphs && !graphs_.contains(key)) graphs_.clear();
    Graph& graph = graphs_[key];
    if (++graph.runs == 2) graph.executable.reset(capture(launches));
    if (graph.executable)
      must(cu().cuGraphLaunch(graph.executable.get(), stream_), "launch a graph");
    else
      launches();
  }
  void finish() override {
    const auto current = context_.enter();
    must(cu().cuStreamSynchronize(stream_), "finish its queue");
  }

 private:
  struct Graph {
    Extent runs = 0;
    Held<CUgraphExec> executable{nullptr, cu().cuGraphExecDestroy};
  };

  void in_context(core::FunctionRef<void()> work) const override {
    const auto current = context_.enter();
    work();
  }
  void* stream() const override { return launches_; }
  void drain() const noexcept override {
    core::attempt({}, [&] { in_context([&] { cu().cuStreamSynchronize(stream_); }); });
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    must(cu().cuDeviceGetAttribute(&value, which, context_.device), "describe the GPU");
    return value;
  }

  static Held<CUstream> new_stream() {
    CUstream created = nullptr;
    must(cu().cuStreamCreate(&created, CU_STREAM_NON_BLOCKING), "make a stream");
    return {created, cu().cuStreamDestroy};
  }

  /// Null if the launches cannot be captured. None of them has run.
  CUgraphExec capture(core::FunctionRef<void()> launches) {
    if (cu().cuStreamBeginCapture(recorder_.get(), CU_STREAM_CAPTURE_MODE_RELAXED) != CUDA_SUCCESS)
      return nullptr;
    launches_ = recorder_.get();
    const core::Status fault = core::attempt({}, launches);
    launches_ = stream_;
    CUgraph recorded = nullptr;
    const CUresult status = cu().cuStreamEndCapture(recorder_.get(), &recorded);
    const Held<CUgraph> graph{recorded, cu().cuGraphDestroy};
    CUgraphExec executable = nullptr;
    const bool is_ready =
        !fault && status == CUDA_SUCCESS &&
        cu().cuGraphInstantiateWithFlags(&executable, recorded, 0) == CUDA_SUCCESS;
    return is_ready ? executable : nullptr;
  }

  Context context_;
  decltype(EngineOptions::allocate) allocate_;
  decltype(EngineOptions::free) free_;
  int architecture_ = 0;
  /// A user's stream may be the default one, which cannot capture.
  Held<CUstream> recorder_{nullptr, cu().cuStreamDestroy},
      own_stream_{nullptr, cu().cuStreamDestroy};
  CUstream stream_ = nullptr, launches_ = nullptr;
  std::vector<std::unique_ptr<Loaded>> loaded_;
  std::unordered_map<core::Digest, Graph, core::Digest::Hash> graphs_;
};
}  // namespace
}  // namespace onednnl::cuda

namespace onednnl::generated {
extern "C++" std::unique_ptr<Driver> open_cuda(const EngineOptions& options) {
  core::check(!options.context.has_value(), Errc::invalid_arguments,
              "a CUDA engine takes no context: it uses the device's primary one");
  return std::make_unique<cuda::CudaDriver>(
      options, core::option_as<int>(options.device, "device", "an int").value_or(0));
}
}  // namespace onednnl::generated
