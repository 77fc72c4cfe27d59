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

Task Task::only(const Node& node) const {
  Task alone{.nodes = {node}};
  for (NodeId& input : alone.nodes[0].inputs) {
    alone.operands.push_back(is_operand(input)
                                 ? operands[input]
                                 : Operand{dtype(input), shape(input), row_major(shape(input))});
    input = static_cast<NodeId>(alone.operands.size()) - 1;
  }
  return alone;
}

double memory_time(const Task& task) {
  constexpr double bytes_per_microsecond = 4e4;
  const auto bytes_of = [](const auto& tensor) {
    return static_cast<double>(tensor.shape.product() * size_of(tensor.dtype));
  };
  double bytes = bytes_of(task.result());
  for (const Operand& operand : task.operands) bytes += bytes_of(operand);
  return bytes / bytes_per_microsecond;
}

double arithmetic_time(double multiplications, double lanes) {
  constexpr double vectors_per_microsecond = 1.1e4;
  return multiplications / lanes / vectors_per_microsecond;
}

void ProviderShares::add(const std::string& kernel, double time) {
  const std::string provider = kernel.substr(0, kernel.find(' '));
  auto share = std::ranges::lower_bound(shares_, provider, {}, &Share::provider);
  if (share == shares_.end() || share->provider != provider)
    share = shares_.insert(share, {provider});
  share->time += time;
  ++share->steps;
}

std::string ProviderShares::text() const {
  double total = 0;
  for (const Share& share : shares_) total += share.time;
  std::string out;
  for (const auto& [provider, time, steps] : shares_)
    out +=
        core::text("{}{} {}% in {} step{}", out.empty() ? "" : ", ", provider,
                   total > 0 ? std::lround(100 * time / total) : 0, steps, steps == 1 ? "" : "s");
  return out;
}
}  // namespace onednnl::core
