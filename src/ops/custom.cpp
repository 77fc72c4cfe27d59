// Users' own ops.
module;
#include <atomic>

#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
constinit const OpDef Custom::def{
    .name = "custom", .infer = infer_as_stated<Custom>, .gradient = [](const Backward& b) {
      const core::CustomOp& op = *b.node.op.custom;
      check(op.gradient != nullptr, Errc::unimplemented,
            "the op {} has no gradient rule: give it one, or use stop_gradient", op.name);
      return op.gradient(b.inputs.all(), b.output, b.upstream);
    }};

Value custom(const std::shared_ptr<const core::CustomOp>& code, DType dtype, const Dims& shape,
             std::span<const Value> inputs) {
  Op op = Custom{code->serial, dtype, shape};
  op.custom = code;
  return ops::apply(op, inputs);
}

std::uint64_t next_custom_serial() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

Value finite_guard(const Value& watched, const Value& passed,
                   std::function<void(Extent)> complain) {
  const auto run = [complain, dtype = watched.dtype()](std::span<const void* const> inputs,
                                                       std::span<const Dims> shapes, void* out,
                                                       const Dims&) {
    core::with_type(dtype, [&]<class T>(T) {
      for (Extent i = 0; i < shapes[0][0]; ++i)
        if (!std::isfinite(static_cast<double>(static_cast<const T*>(inputs[0])[i]))) complain(i);
      std::memcpy(out, inputs[1], sizeof(T));
    });
  };
  const core::CustomOp op{.name = "finite guard",
                          .serial = next_custom_serial(),
                          .run = run,
                          .complain = std::move(complain)};
  const Value inputs[] = {watched, passed};
  return custom(std::make_shared<core::CustomOp>(op), passed.dtype(), {}, inputs);
}

Value custom_gradient(const Value& given, const Value& operand) {
  if (!core::is_floating(operand.dtype())) return {};
  if (!given.ok()) core::raise(given.error());
  check(given.shape() == operand.shape(), Errc::invalid_shape,
        "the rule gave {} as the gradient of {}", given, operand);
  return given;
}
}  // namespace onednnl::ops
