// Which native kernel runs which op.
module;
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
KernelPtr custom_kernel(const Task& task) {
  std::vector<Dims> shapes;
  for (const Operand& operand : task.operands) shapes.push_back(operand.shape);
  const Node& node = task.first();
  auto kernel = make_kernel(task, Dims::iota(node.shape.rank()), "call of " + node.custom->name,
                            [op = node.custom, shapes, shape = node.shape](const Launch& launch) {
                              op->run(launch.inputs, shapes, launch.output, shape);
                            });
  kernel->is_realtime = false;
  return kernel;
}

class Native final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& /*target*/) const override {
    const Op op = task.first().op;
    if (core::is_elementwise(op)) return true;
    const DType dtype = task.operands.empty() ? task.first().dtype : task[0].dtype;
    const bool wide_float = dtype == DType::f32 || dtype == DType::f64;
    switch (op) {  // clang-format off
      case Op::concat: case Op::take: case Op::gather: case Op::scatter: case Op::update_slice:
      case Op::iota: case Op::random: case Op::encode: case Op::custom:
      case Op::sum: case Op::prod: case Op::max: case Op::min: case Op::argmax: case Op::argmin:
      case Op::max_pool:
        return true;
      case Op::decode:
        return dtype == DType::u8;
      case Op::argsort: case Op::cumsum: case Op::scatter_add:
        return wide_float || dtype == DType::s64;
      case Op::avg_pool: case Op::max_unpool: case Op::max_pick: case Op::avg_unpool:
      case Op::attention:
        return wide_float;
      case Op::mean:
        return dtype != DType::f64;
      case Op::softmax: case Op::log_softmax: case Op::layer_norm: case Op::rms_norm:
      case Op::attention_gradient:
        return dtype == DType::f32;
      case Op::matmul: case Op::conv: case Op::conv_weight_gradient:
        return dtype == DType::f64 || dtype == DType::s64;
      default:
        return false;
    }  // clang-format on
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    const Op op = task.result().op;
    if (core::is_elementwise(op)) return map_kernel(task);
    if (core::is_float_sum(task.result())) return sum_kernel(task);
    if (core::is_reduction(op)) return reduce_kernel(task);
    switch (op) {  // clang-format off
      case Op::softmax: case Op::log_softmax: case Op::layer_norm: case Op::rms_norm:
        return row_kernel(task);
      case Op::argmax: case Op::argmin: case Op::argsort: case Op::cumsum:
        return scan_kernel(task, target);
      case Op::max_pool: case Op::avg_pool: return pool_kernel(task);
      case Op::max_unpool: case Op::max_pick: case Op::avg_unpool: return unpool_kernel(task);
      case Op::scatter: case Op::scatter_add: return scatter_kernel(task);
      case Op::encode: case Op::decode: return codes_kernel(task);
      case Op::concat: return concat_kernel(task);
      case Op::take: return take_kernel(task);
      case Op::gather: return gather_kernel(task);
      case Op::update_slice: return update_slice_kernel(task);
      case Op::iota: return iota_kernel(task);
      case Op::random: return random_kernel(task);
      case Op::matmul: return plain_matmul_kernel(task);
      case Op::conv: case Op::conv_weight_gradient: return plain_conv_kernel(task);
      case Op::attention:
        return task[0].dtype == DType::f64 ? plain_attention_kernel(task) : attention_kernel(task, target);
      case Op::attention_gradient: return attention_gradient_kernel(task, target);
      case Op::custom: return custom_kernel(task);
      default: return nullptr;
    }  // clang-format on
  }
};
}  // namespace

const core::Backend& backend() {
  static const Native& instance = *new Native;
  return instance;
}

KernelPtr make_kernel(const Task& task, const Dims& order, std::string what,
                      std::function<void(const Launch&)> body) {
  const auto ordered = [&](const Dims& shape) {
    return shape.rank() == order.rank() ? core::strides_in_order(shape, order)
                                        : core::row_major(shape);
  };
  auto kernel = std::make_shared<NativeKernel>(task, std::move(what), std::move(body));
  for (std::size_t i = 0; i < task.operands.size(); ++i) kernel->reads[i] = ordered(task[i].shape);
  kernel->writes = ordered(task.result().shape);
  return kernel;
}
}  // namespace onednnl::native
