module;
#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
Candidate::Candidate(const Task& task) : writes{row_major(task.result().shape)} {
  reads.reserve(task.operands.size());
  for (const Operand& operand : task.operands) reads.emplace_back(operand.strides);
  for (const TensorSpec& output : task.result().extra_outputs)
    writes.push_back(row_major(output.shape));
}

double ideal_time(const Task& task, double multiplications) {
  // Those of a few cores. Only the ratios of estimates matter.
  constexpr double bytes_per_microsecond = 2e4, multiplications_per_microsecond = 8e4;
  const auto bytes_of = [](const auto& tensor) {
    return static_cast<double>(tensor.shape.product() * size_of(tensor.dtype));
  };
  double bytes = bytes_of(task.result());
  for (const Operand& operand : task.operands) bytes += bytes_of(operand);
  return bytes / bytes_per_microsecond + multiplications / multiplications_per_microsecond;
}
}  // namespace onednnl::core
