// From a generated kernel to a cubin, through NVRTC.
module;
#include <cuda.h>
#include <nvrtc.h>

#include "base/standard.hpp"
module onednnl.cuda;

namespace onednnl::cuda {
namespace {
struct Nvrtc {
  generated::SharedLibrary library{core::text("libnvrtc.so.{}", CUDA_VERSION / 1000),
                                   "NVRTC, the compiler of the CUDA engine,"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::nvrtc##name) name = library["nvrtc" #name];
  // clang-format off
  FUNCTION(Version) FUNCTION(GetErrorString) FUNCTION(CreateProgram) FUNCTION(DestroyProgram)
  FUNCTION(CompileProgram) FUNCTION(GetProgramLogSize) FUNCTION(GetProgramLog)
  FUNCTION(GetCUBINSize) FUNCTION(GetCUBIN)
  // clang-format on
#undef FUNCTION

          void must(nvrtcResult status) const {
    if (status != NVRTC_SUCCESS)
      core::fail(Errc::runtime_error, "NVRTC: {}", GetErrorString(status));
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc& functions = *new Nvrtc;
  return functions;
}

/// Products and sums are fused only where a kernel says so.
constexpr const char* no_contraction = "--fmad=false";
}  // namespace

std::string compile(std::string_view kernel, int architecture) {
  const Nvrtc& api = nvrtc();
  const std::string source = generated::in_dialect(generated::Dialect::cuda, kernel),
                    target = core::text("--gpu-architecture=sm_{}", architecture);
  nvrtcProgram program = nullptr;
  api.must(api.CreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.DestroyProgram)> owner{&program,
                                                                          api.DestroyProgram};
  const auto read = [&](auto get_size, auto get) {
    std::size_t size = 0;
    api.must(get_size(program, &size));
    std::string bytes(size, 0);
    api.must(get(program, bytes.data()));
    return bytes;
  };
  const char* const options[] = {target.c_str(), no_contraction, "--disable-warnings"};
  if (api.CompileProgram(program, std::size(options), options) != NVRTC_SUCCESS)
    core::fail(Errc::runtime_error, "NVRTC cannot build a kernel for sm_{}: {}", architecture,
               read(api.GetProgramLogSize, api.GetProgramLog));
  return read(api.GetCUBINSize, api.GetCUBIN);
}

std::string compiler_identity() {
  int major = 0, minor = 0;
  nvrtc().must(nvrtc().Version(&major, &minor));
  return core::text("NVRTC {}.{} {}", major, minor, no_contraction);
}
}  // namespace onednnl::cuda
