// Weights in the layouts that oneDNN's kernels want. Plans own and share them. oneDNN's own
// constant cache is the host program's to size or to turn off, and can serve stale weights.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
const core::Operand* folded_scale(const Task& task, const Node& layer) {
  const bool is_folded = has_scale(layer) && task.dtype(layer.inputs[Layer::x]) != DType::u8;
  return is_folded ? &task.operands[layer.inputs[layer.position(Layer::scale)]] : nullptr;
}

/// The bits of the first normal float. Those after it pass through a reorder unchanged.
constexpr std::uint32_t first_label = 0x00800000;

void unpack(const logical_tensor& packed, void* from, void* to) {
  const logical_tensor plain{packed.get_id() + 1, packed.get_data_type(), packed.get_dims(),
                             logical_tensor::layout_type::strided};
  Lowering lowering{{}, packed.get_id() + 2};
  lowering.add(Kind::Reorder, {packed}, plain);
  destroying_partitions([&] {
    const dnnl::graph::compiled_partition compiled =
        compile_for(lowering.partitions().at(0), {&packed, 1}, plain, engine());
    executing_partition([&] {
      dnnl::stream stream = new_stream();
      compiled.execute(stream, {{packed, engine(), from}}, {{plain, engine(), to}});
      stream.wait();
    });
  });
}
}  // namespace

core::Digest weights_digest(const Task& task, const Node& layer) {
  core::Digest digest = task.operands[layer.inputs[Layer::weight]].digest;
  const core::Operand* scale = folded_scale(task, layer);
  return scale ? digest.add(scale->digest) : digest;
}

core::Value copy_of_weights(const Task& task, const Node& layer, const Target& target) {
  const core::Operand& weight = task.operands[layer.inputs[Layer::weight]];
  const Dims& shape = weight.shape;
  core::Value copy =
      core::Value::allocate(weight.dtype, shape, core::row_major(shape), target.device);
  core::overwrite(copy, weight.constant());
  if (!folded_scale(task, layer)) return copy;
  const core::Value scale = core::owned_copy(folded_scale(task, layer)->constant());
  const auto* factors = reinterpret_cast<const float*>(scale.kernel_bytes());
  auto* weights = reinterpret_cast<float*>(copy.kernel_bytes());
  const Extent length = shape.product() / shape[0];
  core::parallel_for(shape[0], length, [&](Extent begin, Extent end, int) {
    for (Extent filter = begin; filter < end; ++filter)
      for (Extent i = 0; i < length; ++i) weights[filter * length + i] *= factors[filter];
  });
  return copy;
}

std::shared_ptr<core::DeviceBuffer> packed_weights(core::Digest digest, const Target& target,
                                                   const memory::desc& plain,
                                                   const memory::desc& packed,
                                                   core::FunctionRef<core::Value()> data) {
  const auto blob = memory::desc{packed}.get_blob();  // The getter is not const.
  digest.add(target.device.get()).add_bytes(blob.data(), blob.size());
  return core::shared<core::DeviceBuffer>(digest, [&] {
    auto buffer =
        std::make_shared<core::DeviceBuffer>(target.device, static_cast<Extent>(packed.get_size()));
    reorder(plain, data().kernel_bytes(), packed, buffer->kernel_bytes());
    return buffer;
  });
}

// A partition fails to compile if it is left the layout of grouped or transposed filters.
bool packs_in_graph(const Task& task, const Node& node) {
  if (!node.op->layer || !task.is_operand(node.inputs[Layer::weight])) return false;
  const core::Operand &weight = task.operands[node.inputs[Layer::weight]],
                      *scale = folded_scale(task, node);
  const Dims& x = task.shape(node.inputs[Layer::x]);
  const bool is_plain =
      node.op->layer->channels == -1 ? weight.shape.rank() == 2 : weight.shape[1] == x[1];
  return is_plain && weight.constant && (!scale || scale->constant) && weight.dtype == DType::f32 &&
         weight.shape.product() < Extent{1} << 28;
}

// Graph's Reorder cannot write an opaque layout: it leaves channels-last data there. It can read
// one. So each place of the layout gets a label, and unpacking those tells where each weight goes.
std::shared_ptr<core::DeviceBuffer> packed_weights(const Task& task, const Node& layer,
                                                   const Target& target,
                                                   const logical_tensor& chosen) {
  core::Digest digest = weights_digest(task, layer).add("partition", target.device.get());
  if (chosen.get_layout_type() == logical_tensor::layout_type::opaque)
    digest.add(chosen.get_layout_id());
  else
    for (const Extent stride : chosen.get_strides()) digest.add("stride", stride);
  return core::shared<core::DeviceBuffer>(digest, [&] {
    const core::Value weights = copy_of_weights(task, layer, target);
    const auto size = static_cast<Extent>(chosen.get_mem_size() / sizeof(float));
    auto buffer = std::make_shared<core::DeviceBuffer>(target.device, size * 4);
    const core::DeviceBuffer labels{target.device, weights.size() * 4};
    auto* packed = reinterpret_cast<std::uint32_t*>(buffer->kernel_bytes());
    const auto* places = reinterpret_cast<const std::uint32_t*>(labels.kernel_bytes());
    const auto* plain = reinterpret_cast<const std::uint32_t*>(weights.kernel_bytes());

    core::parallel_for(size, 1, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) packed[i] = first_label + static_cast<std::uint32_t>(i);
    });
    unpack(chosen, packed, labels.kernel_bytes());
    if (size > weights.size()) std::fill_n(packed, size, 0);  // Padding has to be 0.
    std::atomic<bool> is_sound = true;
    core::parallel_for(weights.size(), 2, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) {
        if (const std::uint32_t place = places[i] - first_label; place < size)
          packed[place] = plain[i];
        else
          is_sound = false;
      }
    });
    core::check(is_sound, Errc::runtime_error, "oneDNN does not reorder its own layout of {}",
                weights);
    return buffer;
  });
}
}  // namespace onednnl::onednn
