// A weight with an update of low rank, as LoRA trains it.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
constinit const OpDef LowRankUpdate::def{
    .name = "low_rank_update",
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      return in[weight] + matmul(in[up], in[down]) * node.op.as<LowRankUpdate>().scale;
    },
    .has_gradient_by_parts = true};

Value with_low_rank(const Value& weight, const Value& down, const Value& up, double scale) {
  check(weight.rank() == 2 && down.shape() == Dims{up.shape()[1], weight.shape()[1]} &&
            up.shape()[0] == weight.shape()[0],
        Errc::invalid_shape, "the weight {} does not fit lora_A {} and lora_B {}", weight, down,
        up);
  return apply(LowRankUpdate{scale},
               {weight, cast(down, weight.dtype()), cast(up, weight.dtype())});
}

Value low_rank_linear(const Value& x, const Value& weight, const Value* bias) {
  const auto* op =
      weight.graph() ? (*weight.graph())[weight.node()].op.get_if<LowRankUpdate>() : nullptr;
  if (!op) return {};
  const double scale = op->scale;
  const std::vector<Value> in = weight.graph()->inputs_of(weight.node());
  const Value narrow = linear(x, in[LowRankUpdate::down], nullptr) * scale;
  return linear(x, in[LowRankUpdate::weight], bias) +
         linear(narrow, in[LowRankUpdate::up], nullptr);
}
}  // namespace onednnl::ops
