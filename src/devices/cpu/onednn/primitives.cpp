// oneDNN's primitives: their attributes and errors, and the recurrent layers.
module;
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using core::Cell;
using dnnl::memory;
using Format = memory::format_tag;

memory::desc floats(const memory::dims& dims, Format format) {
  return {dims, memory::data_type::f32, format};
}

/// One layer in one direction. Its operands are listed in ops/recurrent.cpp.
class Recurrent final : public core::Kernel {
 public:
  Recurrent(const Task& task, const Target& target)
      : Kernel(task), cell_(task.first().params.cell), threads_(target.threads) {
    const Extent steps = task[0].shape[0], batch = task[0].shape[1], inputs = task[0].shape[2];
    const Extent hidden = task[1].shape[1], gates = task[2].shape[0] / hidden;
    step_size_ = batch * hidden;
    steps_ = steps;
    const auto x = floats({steps, batch, inputs}, Format::tnc),
               y = floats({steps, batch, hidden}, Format::tnc);
    const auto state = floats({1, 1, batch, hidden}, Format::ldnc),
               bias = floats({1, 1, 4, hidden}, Format::ldgo);
    const memory::dims shapes[] = {{1, 1, inputs, gates, hidden}, {1, 1, hidden, gates, hidden}};
    // Plain weights rule out the brgemm AUGRU, whose blocks of rows all read the first's attention.
    const Format format = cell_ == Cell::augru ? Format::ldigo : Format::any;
    const auto w_ih = floats(shapes[0], format), w_hh = floats(shapes[1], format);
    const auto direction = task.first().params.has(core::Flag::backwards)
                               ? dnnl::rnn_direction::unidirectional_right2left
                               : dnnl::rnn_direction::unidirectional_left2right;
    dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    constexpr auto inference = dnnl::prop_kind::forward_inference;
    // PyTorch's GRU is the one that oneDNN calls linear-before-reset.
    if (cell_ == Cell::lstm)
      description_ = dnnl::lstm_forward::primitive_desc{engine(), inference, direction, x,    state,
                                                        state,    w_ih,      w_hh,      bias, y,
                                                        state,    state,     attributes};
    else if (cell_ == Cell::gru)
      description_ = dnnl::lbr_gru_forward::primitive_desc{
          engine(), inference, direction, x, state, w_ih, w_hh, bias, y, state, attributes};
    else
      description_ = dnnl::lbr_augru_forward::primitive_desc{
          engine(), inference, direction, x, state, floats({steps, batch, 1}, Format::tnc),
          w_ih,     w_hh,      bias,      y, state, attributes};
    primitive_ = dnnl::primitive{description_};
    name_ = std::string{"oneDNN primitive, "} + description_.impl_info_str();

    for (std::size_t i = 0; i < task.operands.size(); ++i)
      reads[i] = core::row_major(task[i].shape);
    scratch_size = core::round_up(static_cast<Extent>(description_.scratchpad_desc().get_size()),
                                  core::alignment);
    for (int i = 0; i < 2; ++i) {
      Weights& weights = weights_[i];
      weights.plain = floats(shapes[i], Format::ldgoi);
      weights.packed = argument(i == 0 ? DNNL_ARG_WEIGHTS_LAYER : DNNL_ARG_WEIGHTS_ITER);
      const auto size = static_cast<Extent>(weights.packed.get_size());
      if (!task[2 + i].constant) {
        weights.scratch_at = scratch_size;
        scratch_size += core::round_up(size, core::alignment);
        continue;
      }
      reads[2 + i].reset();
      const auto layout = weights.packed.get_blob();
      core::Digest digest =
          core::Digest{}.add("recurrent", task[2 + i].digest, target.device.get());
      weights.buffer =
          core::shared<core::Buffer>(digest.add_bytes(layout.data(), layout.size()), [&] {
            auto buffer = std::make_shared<core::Buffer>(target.device, size);
            weights.pack(core::owned_copy(task[2 + i].constant()).bytes(), buffer->bytes());
            return buffer;
          });
    }
  }

  void run(const core::Launch& launch) const override try {
    const Session session{Op::recurrent, threads_};
    Arguments arguments;
    const auto bind = [&](int name, const void* address) {
      arguments.bind(name, argument(name), address);
    };
    for (int i = 0; i < 2; ++i) {
      const Weights& weights = weights_[i];
      std::byte* packed =
          weights.buffer ? weights.buffer->bytes() : launch.scratch + weights.scratch_at;
      if (!weights.buffer) weights.pack(launch.inputs[2 + i], packed);
      bind(i == 0 ? DNNL_ARG_WEIGHTS_LAYER : DNNL_ARG_WEIGHTS_ITER, packed);
    }
    const auto* out = static_cast<const float*>(launch.output);
    bind(DNNL_ARG_SRC_LAYER, launch.inputs[0]);
    bind(DNNL_ARG_SRC_ITER, launch.inputs[1]);
    bind(DNNL_ARG_BIAS, launch.inputs[4]);
    bind(DNNL_ARG_DST_LAYER, out);
    bind(DNNL_ARG_DST_ITER, out + steps_ * step_size_);
    bind(DNNL_ARG_SCRATCHPAD, launch.scratch);
    if (cell_ == Cell::augru) bind(DNNL_ARG_AUGRU_ATTENTION, launch.inputs[5]);
    if (cell_ == Cell::lstm) {
      bind(DNNL_ARG_SRC_ITER_C, launch.inputs[5]);
      bind(DNNL_ARG_DST_ITER_C, out + (steps_ + 1) * step_size_);
    }
    arguments.execute(primitive_);
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override { return name_; }

 private:
  struct Weights {
    memory::desc plain, packed;
    std::shared_ptr<core::Buffer> buffer;  ///< Null unless they are constant.
    Extent scratch_at = 0;

    void pack(const void* from, void* to) const { reorder(plain, from, packed, to); }
  };

  memory::desc argument(int name) const {
    return description_.query_md(dnnl::query::exec_arg_md, name);
  }

  Cell cell_;
  int threads_;
  std::string name_;
  Extent steps_, step_size_;
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  Weights weights_[2];
};

class PrimitiveBackend final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& /*target*/) const override {
    // Its sizes are 32-bit.
    return !core::is_ending() && task.first().dtype == DType::f32 &&
           task.first().shape.product() < Extent{1} << 28 &&
           task[0].shape.product() < Extent{1} << 30;
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task, const Target& target) const override
      try {
    const Session session{Op::recurrent, target.threads};
    return std::make_shared<Recurrent>(task, target);
  } catch (const dnnl::error& error) {
    rethrow(error);
  }
};

Errc code_of(dnnl_status_t status) {
  switch (status) {  // clang-format off
    case dnnl_out_of_memory: return Errc::out_of_memory;
    case dnnl_invalid_arguments: return Errc::invalid_arguments;
    case dnnl_unimplemented: return Errc::unimplemented;
    case dnnl_last_impl_reached: return Errc::last_impl_reached;
    case dnnl_runtime_error: return Errc::runtime_error;
    case dnnl_not_required: return Errc::not_required;
    case dnnl_invalid_graph: return Errc::invalid_graph;
    case dnnl_invalid_graph_op: return Errc::invalid_graph_op;
    case dnnl_invalid_shape: return Errc::invalid_shape;
    case dnnl_invalid_data_type: return Errc::invalid_data_type;
    default: return Errc::unknown;
  }  // clang-format on
}
}  // namespace

void rethrow(const dnnl::error& error) {
  core::fail(code_of(error.status), "oneDNN: {}", error.what());
}

void Arguments::bind(int name, const memory::desc& layout, const void* address) {
  bound_.emplace(name, memory{layout, engine(), const_cast<void*>(address)});
}

void Arguments::execute(const dnnl::primitive& primitive) const {
  dnnl::stream stream{engine()};
  primitive.execute(stream, bound_);
  stream.wait();
}

void reorder(const memory::desc& from, const void* source, const memory::desc& to, void* target) {
  memory in{from, engine(), const_cast<void*>(source)}, out{to, engine(), target};
  dnnl::stream stream{engine()};
  dnnl::reorder{in, out}.execute(stream, in, out);
  stream.wait();
}

dnnl::fpmath_mode fpmath_of(const Attributes& attributes) {
  using Mode = dnnl::fpmath_mode;
  constexpr Mode modes[] = {Mode::strict, Mode::bf16, Mode::f16, Mode::tf32, Mode::any};
  return modes[static_cast<int>(attributes.fpmath_mode)];
}

dnnl::primitive_attr primitive_attributes(const Attributes& attributes) {
  using Mode = dnnl::accumulation_mode;
  constexpr Mode modes[] = {Mode::strict, Mode::relaxed, Mode::any,
                            Mode::s32,    Mode::f32,     Mode::f16};
  dnnl::primitive_attr result;
  result.set_fpmath_mode(fpmath_of(attributes));
  result.set_accumulation_mode(modes[static_cast<int>(attributes.accumulation_mode)]);
  result.set_deterministic(attributes.deterministic);
  return result;
}

const core::Backend& primitive_backend() {
  static const PrimitiveBackend& instance = *new PrimitiveBackend;
  return instance;
}
}  // namespace onednnl::onednn
