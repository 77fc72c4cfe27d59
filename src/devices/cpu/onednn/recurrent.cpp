// Recurrent layers, which oneDNN Graph lacks, as primitives.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using ops::Cell;
using ops::Recurrent;
using Format = memory::format_tag;

memory::desc floats(const memory::dims& dims, Format format) {
  return {dims, memory::data_type::f32, format};
}

class RecurrentKernel final : public core::Kernel {
 public:
  RecurrentKernel(const Task& task, const Target& target)
      : c_(task.position(Recurrent::c)),
        attention_(task.position(Recurrent::attention)),
        threads_(target.threads) {
    const Cell cell = task.first().op.as<Recurrent>().cell;
    const Dims& input = task[Recurrent::x].shape;
    const Extent steps = input[0], batch = input[1], inputs = input[2];
    const Extent hidden = task[Recurrent::h].shape[1];
    const Extent gates = task[Recurrent::weight_ih].shape[0] / hidden;
    const auto x = floats({steps, batch, inputs}, Format::tnc),
               y = floats({steps, batch, hidden}, Format::tnc);
    const auto state = floats({1, 1, batch, hidden}, Format::ldnc),
               bias = floats({1, 1, task[Recurrent::bias].shape[0] / hidden, hidden}, Format::ldgo);
    const memory::dims shapes[] = {{1, 1, inputs, gates, hidden}, {1, 1, hidden, gates, hidden}};
    // Plain weights rule out the brgemm AUGRU, whose blocks of rows all read the first's attention.
    const Format format = cell == Cell::augru ? Format::ldigo : Format::any;
    const auto w_ih = floats(shapes[0], format), w_hh = floats(shapes[1], format);
    const auto direction = task.first().op.as<Recurrent>().reverse
                               ? dnnl::rnn_direction::unidirectional_right2left
                               : dnnl::rnn_direction::unidirectional_left2right;
    dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    constexpr auto inference = dnnl::prop_kind::forward_inference;
    // PyTorch's GRU is the one that oneDNN calls linear-before-reset.
    if (cell == Cell::lstm)
      description_ = dnnl::lstm_forward::primitive_desc{engine(), inference, direction, x,    state,
                                                        state,    w_ih,      w_hh,      bias, y,
                                                        state,    state,     attributes};
    else if (cell == Cell::gru)
      description_ = dnnl::lbr_gru_forward::primitive_desc{
          engine(), inference, direction, x, state, w_ih, w_hh, bias, y, state, attributes};
    else if (cell == Cell::classic_gru)
      description_ = dnnl::gru_forward::primitive_desc{
          engine(), inference, direction, x, state, w_ih, w_hh, bias, y, state, attributes};
    else if (cell == Cell::tanh)
      description_ = dnnl::vanilla_rnn_forward::primitive_desc{
          engine(),  inference, dnnl::algorithm::eltwise_tanh,
          direction, x,         state,
          w_ih,      w_hh,      bias,
          y,         state,     attributes};
    else
      description_ = dnnl::lbr_augru_forward::primitive_desc{
          engine(), inference, direction, x, state, floats({steps, batch, 1}, Format::tnc),
          w_ih,     w_hh,      bias,      y, state, attributes};
    primitive_ = dnnl::primitive{description_};
    name_ = std::string{"oneDNN primitive, "} + description_.impl_info_str();

    scratch_size = core::round_up(static_cast<Extent>(description_.scratchpad_desc().get_size()),
                                  core::alignment);
    for (int i = 0; i < 2; ++i) {
      Weights& weights = weights_[i];
      const core::Operand& operand = task[weights.operand];
      weights.plain = floats(shapes[i], Format::ldgoi);
      weights.packed = argument(weights.name);
      if (operand.constant) {
        weights.buffer =
            packed_weights(core::Digest{}.add("recurrent", operand.digest), target, weights.plain,
                           weights.packed, [&] { return core::owned_copy(operand.constant()); });
      } else {
        weights.scratch_at = scratch_size;
        scratch_size +=
            core::round_up(static_cast<Extent>(weights.packed.get_size()), core::alignment);
      }
    }
  }

  void run(const core::Launch& launch) const override try {
    const Session session{recurrent_rule.exit_watches, threads_, context_};
    Arguments arguments{spare_};
    const auto bind = [&](int name, const void* address) {
      arguments.bind(name, argument(name), address);
    };
    for (const Weights& weights : weights_) {
      std::byte* packed =
          weights.buffer ? weights.buffer->kernel_bytes() : launch.scratch + weights.scratch_at;
      if (!weights.buffer)
        reorder(weights.plain, launch.inputs[weights.operand], weights.packed, packed);
      bind(weights.name, packed);
    }
    bind(DNNL_ARG_SRC_LAYER, launch.inputs[Recurrent::x]);
    bind(DNNL_ARG_SRC_ITER, launch.inputs[Recurrent::h]);
    bind(DNNL_ARG_BIAS, launch.inputs[Recurrent::bias]);
    bind(DNNL_ARG_DST_LAYER, launch.outputs[0]);
    bind(DNNL_ARG_DST_ITER, launch.outputs[1]);
    bind(DNNL_ARG_SCRATCHPAD, launch.scratch);
    if (attention_ >= 0) bind(DNNL_ARG_AUGRU_ATTENTION, launch.inputs[attention_]);
    if (c_ >= 0) {
      bind(DNNL_ARG_SRC_ITER_C, launch.inputs[c_]);
      bind(DNNL_ARG_DST_ITER_C, launch.outputs[2]);
    }
    arguments.execute(primitive_);
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override { return name_; }

 private:
  struct Weights {
    int name;
    NodeId operand;
    memory::desc plain = {}, packed = {};
    std::shared_ptr<core::DeviceBuffer> buffer = {};  ///< Null unless they are constant.
    Extent scratch_at = 0;
  };

  memory::desc argument(int name) const {
    return description_.query_md(dnnl::query::exec_arg_md, name);
  }

  int c_, attention_;  ///< Their positions, or -1.
  int threads_;
  ContextPtr context_ = current_context();
  std::string name_;
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  mutable SpareMemory spare_;
  Weights weights_[2] = {{DNNL_ARG_WEIGHTS_LAYER, Recurrent::weight_ih},
                         {DNNL_ARG_WEIGHTS_ITER, Recurrent::weight_hh}};
};

std::optional<Candidate> recurrent_candidate(const Task& task, const Target& target) {
  const Node& node = task.first();
  if (task.nodes.size() > 1 || node.dtype != DType::f32) return std::nullopt;
  const Extent states = node.shape[0] + std::ssize(node.extra_outputs);
  // A primitive allocates on every run, so a runner gets a short sequence step by step.
  if (target.wants_realtime && states <= 1024) return std::nullopt;
  // Its sizes are 32-bit.
  if (node.shape.with(0, states).product() >= Extent{1} << 28 ||
      task[Recurrent::x].shape.product() >= Extent{1} << 30)
    return std::nullopt;
  Candidate candidate{task};
  for (std::size_t i = 0; i < task.operands.size(); ++i)
    candidate.reads[i] = core::row_major(task[i].shape);
  for (const auto weight : {Recurrent::weight_ih, Recurrent::weight_hh})
    if (task[weight].constant) candidate.reads[weight].reset();
  candidate.build = [](const Task& task, const Target& target, const Candidate&) {
    return std::make_shared<RecurrentKernel>(task, target);
  };
  return candidate;
}
}  // namespace

constinit const OpRule recurrent_rule{.op = &Recurrent::def, .offer = recurrent_candidate};
}  // namespace onednnl::onednn
