// oneDNN's SYCL engines, and their allocators.
module;
#include <any>
#include <mutex>

#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
#ifdef ONEDNNL_SYCL
// oneDNN's C interface, for its C++ one needs all of <sycl/sycl.hpp>, which g++ cannot compile.
#include <oneapi/dnnl/dnnl_graph_sycl.h>
#include <oneapi/dnnl/dnnl_sycl.h>

#include <sycl/properties/queue_properties.hpp>
#include <sycl/queue.hpp>
#include <sycl/usm.hpp>
#include <sycl/usm/usm_pointer_info.hpp>
#endif
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
#ifndef ONEDNNL_SYCL
// NOLINTNEXTLINE(performance-unnecessary-value-param): with SYCL, the engine keeps them.
SyclEngine open_sycl(EngineOptions /*options*/) {
  core::fail(Errc::unimplemented,
             "this build has no SYCL engine: it needs the Meson option sycl, and a oneDNN that was "
             "built for SYCL");
}
#else
namespace {
/// An engine's callbacks, whose memory the host's kernels must be able to read too.
class UsmAllocator {
 public:
  UsmAllocator(const EngineOptions& options, const sycl::device& device, sycl::context context)
      : allocate_(options.allocate), free_(options.free), context_(std::move(context)) {
    if (allocate_) return;
    allocate_ = [this, device](std::size_t bytes, std::size_t alignment) {
      return sycl::aligned_alloc_shared(alignment, bytes, device, context_);
    };
    free_ = [this](void* block, std::size_t, std::size_t) { sycl::free(block, context_); };
  }

  void* allocate(std::size_t bytes, std::size_t alignment) const {
    void* block = allocate_(bytes, alignment);
    if (!block || core::is_one_of(sycl::get_pointer_type(block, context_), sycl::usm::alloc::shared,
                                  sycl::usm::alloc::host))
      return block;
    free_(block, bytes, alignment);
    core::fail(Errc::invalid_arguments,
               "the allocator of a SYCL engine must give shared or host memory of its context, as "
               "sycl::aligned_alloc_shared does");
  }
  void free(void* block, std::size_t bytes, std::size_t alignment) const {
    if (!core::is_exiting()) free_(block, bytes, alignment);  // SYCL's runtime may be gone.
  }

 private:
  decltype(EngineOptions::allocate) allocate_;
  decltype(EngineOptions::free) free_;
  sycl::context context_;
};

// oneDNN's allocator is two plain functions, which are not told their engine. So each engine takes
// one of a fixed number of pairs. Our kernels bring their own scratch memory: oneDNN calls these
// when a user runs a compiled partition without any.
struct AllocatorSlot {
  struct Block {
    std::shared_ptr<const UsmAllocator> allocator;  ///< Null for SYCL's own.
    std::size_t bytes, alignment;
  };
  std::weak_ptr<const UsmAllocator> allocator;
  std::map<void*, Block> blocks;
};
constexpr std::size_t slot_count = 64;
struct AllocatorSlots {
  std::mutex mutex;
  std::array<AllocatorSlot, slot_count> at;
};
AllocatorSlots& allocator_slots() {
  static AllocatorSlots& slots = *new AllocatorSlots;
  return slots;
}

/// oneDNN crashes on null, so where the engine's allocator fails or has gone, SYCL's steps in.
template <std::size_t Slot>
void* allocate_for_onednn(std::size_t bytes, std::size_t alignment, const void* device,
                          const void* context) {
  AllocatorSlots& slots = allocator_slots();
  std::unique_lock lock{slots.mutex};
  std::shared_ptr<const UsmAllocator> allocator = slots.at[Slot].allocator.lock();
  lock.unlock();
  alignment = std::max(alignment, core::alignment);
  void* block = nullptr;
  if (allocator) core::attempt({}, [&] { block = allocator->allocate(bytes, alignment); });
  if (!block) {
    allocator.reset();
    block = sycl::aligned_alloc_shared(alignment, bytes, *static_cast<const sycl::device*>(device),
                                       *static_cast<const sycl::context*>(context));
  }
  lock.lock();
  slots.at[Slot].blocks[block] = {std::move(allocator), bytes, alignment};
  return block;
}

template <std::size_t Slot>
void free_for_onednn(void* block, const void* /*device*/, const void* context, void* event) {
  if (event) static_cast<sycl::event*>(event)->wait();
  AllocatorSlots& slots = allocator_slots();
  std::unique_lock lock{slots.mutex};
  const auto found = slots.at[Slot].blocks.extract(block);
  lock.unlock();
  if (found && found.mapped().allocator)
    found.mapped().allocator->free(block, found.mapped().bytes, found.mapped().alignment);
  else
    sycl::free(block, *static_cast<const sycl::context*>(context));
}

template <std::size_t... Slot>
dnnl::graph::allocator onednn_allocator(const std::shared_ptr<const UsmAllocator>& allocator,
                                        std::index_sequence<Slot...> /*slots*/) {
  constexpr std::array allocates{allocate_for_onednn<Slot>...};
  constexpr std::array frees{free_for_onednn<Slot>...};
  AllocatorSlots& slots = allocator_slots();
  const std::scoped_lock lock{slots.mutex};
  std::size_t slot = 0;
  while (slot < slot_count && !slots.at[slot].allocator.expired()) ++slot;
  core::check(slot < slot_count, Errc::out_of_memory,
              "no more than {} SYCL engines can live at once", slot_count);
  slots.at[slot].allocator = allocator;
  dnnl_graph_allocator_t handle = nullptr;
  dnnl::error::wrap_c_api(
      dnnl_graph_sycl_interop_allocator_create(&handle, allocates[slot], frees[slot]),
      "could not create a SYCL allocator");
  return dnnl::graph::allocator{handle};
}

ContextPtr sycl_context(const sycl::queue& queue, const dnnl::graph::allocator& allocator) {
  const sycl::device device = queue.get_device();
  const sycl::context context = queue.get_context();
  dnnl_engine_t handle = nullptr;
  dnnl::error::wrap_c_api(dnnl_graph_sycl_interop_make_engine_with_allocator(
                              &handle, &device, &context, allocator.get()),
                          "it has no engine for this SYCL device");
  const dnnl::engine engine{handle};
  const auto make_stream = [engine, queue] {
    sycl::queue shared = queue;
    dnnl_stream_t stream = nullptr;
    dnnl::error::wrap_c_api(dnnl_sycl_interop_stream_create(&stream, engine.get(), &shared),
                            "could not create a stream");
    return dnnl::stream{stream};
  };
  return std::make_shared<const Context>(engine, make_stream, core::next_serial());
}
}  // namespace

SyclEngine open_sycl(EngineOptions options) try {
  const std::optional<sycl::context> users_context =
      core::option_as<sycl::context>(options.context, "context", "a sycl::context");
  const std::optional<sycl::device> users_device =
      core::option_as<sycl::device>(options.device, "device", "a sycl::device");
  const sycl::device device = users_device    ? *users_device
                              : users_context ? users_context->get_devices().at(0)
                                              : sycl::device{};
  const sycl::property_list in_order{sycl::property::queue::in_order{}};
  const sycl::queue queue =
      users_context ? sycl::queue{*users_context, device, in_order} : sycl::queue{device, in_order};
  const std::string name = "the SYCL device " + device.get_info<sycl::info::device::name>();
  core::check(device.has(sycl::aspect::usm_shared_allocations), Errc::unimplemented,
              "{} has no memory that it shares with the host", name);

  const auto allocator = std::make_shared<const UsmAllocator>(options, device, queue.get_context());
  options.allocate = std::bind_front(&UsmAllocator::allocate, allocator);
  options.free = std::bind_front(&UsmAllocator::free, allocator);
  const ContextPtr context =
      sycl_context(queue, onednn_allocator(allocator, std::make_index_sequence<slot_count>{}));
  core::watch_for_exit();
  return {name, make_library(context), std::move(options)};
} catch (const sycl::exception& error) {
  core::fail(error.code() == sycl::errc::invalid ? Errc::invalid_arguments : Errc::runtime_error,
             "SYCL: {}", error.what());
} catch (const dnnl::error& error) {
  rethrow(error);
}
#endif
}  // namespace onednnl::onednn
