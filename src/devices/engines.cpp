// From an engine's options to its device. Those that this build lacks are refused by name.
#include <any>
#include <memory_resource>

#include "base/standard.hpp"
import onednnl.core;
import onednnl.cpu;
#if defined(ONEDNNL_OPENCL) || defined(ONEDNNL_CUDA)
import onednnl.generated;
#endif

namespace onednnl::core {
namespace {
[[maybe_unused, noreturn]] void refuse(const char* what, const char* option) {
  fail(Errc::unimplemented, "this build has no {}: it needs the Meson option {}", what, option);
}

DevicePtr opencl_device([[maybe_unused]] const EngineOptions& options,
                        [[maybe_unused]] bool only_gpu) {
#ifdef ONEDNNL_OPENCL
  return generated::make_device(generated::open_opencl(options, only_gpu), options.cache_blob);
#else
  refuse("OpenCL engine", "opencl");
#endif
}

DevicePtr cuda_device([[maybe_unused]] const EngineOptions& options) {
#ifdef ONEDNNL_CUDA
  return generated::make_device(generated::open_cuda(options), options.cache_blob);
#else
  refuse("CUDA engine", "cuda");
#endif
}

DevicePtr first_gpu(const EngineOptions& options) {
  check(!options.device.has_value() && !options.context.has_value() &&
            !options.stream.has_value() && !options.allocate,
        Errc::invalid_arguments,
        "a device, a context, a stream or an allocator belongs to one driver: name the kind "
        "`opencl` or `cuda`");
  std::string reasons;
  for (const bool is_cuda : {true, false}) {
    try {
      return is_cuda ? cuda_device(options) : opencl_device(options, true);
    } catch (const Error& error) {
      if (error.code != Errc::unimplemented) throw;
      reasons += "; " + error.message;
    }
  }
  fail(Errc::unimplemented, "there is no GPU for CUDA or OpenCL{}", reasons);
}
}  // namespace

DevicePtr make_device(EngineOptions options) {
  using enum EngineKind;
  check(is_one_of(options.kind, cpu, gpu, sycl, opencl, cuda), Errc::invalid_arguments,
        "the kind is none of its enumerators");
  check(!options.allocate == !options.free, Errc::null_pointer,
        "an allocator needs both callbacks, and `{}` is missing",
        options.free ? "allocate" : "free");
  check(!options.memory || !options.allocate, Errc::invalid_arguments,
        "give a memory resource or callbacks, not both");
  if (options.memory) {
    options.allocate = std::bind_front(&std::pmr::memory_resource::allocate, options.memory);
    options.free = std::bind_front(&std::pmr::memory_resource::deallocate, options.memory);
  }
  // From here on, an allocator fails by returning null, or with an `Error`.
  if (options.allocate) {
    options.allocate = [given = options.allocate](std::size_t bytes,
                                                  std::size_t boundary) -> void* {
      try {
        return given(bytes, boundary);
      } catch (const Error&) {
        throw;
      } catch (...) {
        return nullptr;
      }
    };
  }
  if (is_one_of(options.kind, cpu, sycl)) {
    check(!options.stream.has_value() && options.cache_blob.empty(), Errc::invalid_arguments,
          "a CPU or SYCL engine takes no stream and no cache blob");
    return onednnl::cpu::make_device(std::move(options));
  }
  check(options.threads == 0, Errc::invalid_arguments, "a GPU engine takes no thread count");
  check(!options.memory, Errc::invalid_arguments,
        "a memory resource gives the host's memory: a GPU engine takes the two callbacks");
  current_device();  // The host's side of any engine needs what the CPU's sets up.
  if (options.kind == gpu) return first_gpu(options);
  return options.kind == cuda ? cuda_device(options) : opencl_device(options, false);
}

#ifndef ONEDNNL_CUDA
std::shared_ptr<void> make_cudnn_descriptor(DType /*dtype*/, const Layout& /*layout*/) {
  refuse("cuDNN", "cuda");
}
Layout read_cudnn_descriptor(DType /*dtype*/, void* /*descriptor*/) { refuse("cuDNN", "cuda"); }
#endif
}  // namespace onednnl::core
