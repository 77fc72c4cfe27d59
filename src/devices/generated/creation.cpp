// Kernels whose elements follow from their positions: ranges and random numbers.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
void write_iota(Job& job) {
  const Node& node = job.head();
  const auto& op = node.op.as<ops::Iota>();
  Writer writer = job.writer();
  declare_store(job, writer);
  if (core::is_floating(node.dtype)) {
    writer.real("start", op.real_start, job.widest());
    writer.real("stride", op.real_step, job.widest());
    writer.each(op.count, "STORE(i, start + i * stride);");
  } else {
    writer.integer("start", op.start);
    writer.integer("stride", op.step);
    writer.each(op.count, "STORE(i, (u64)start + (u64)i * (u64)stride);");
  }
}

// Philox4x32-10 and Box and Muller's transform, as on the CPU, so that a seed gives the same
// numbers everywhere. Four elements of f32 share their block of bits.
void write_random(Job& job) {
  const Node& node = job.head();
  const bool is_normal = node.op.as<ops::Random>().is_normal;
  Writer writer = job.writer();
  writer.array("state", job.input(ops::Random::state), {0});
  writer.index("sharing", node.dtype == DType::f32 ? 4 : 1);
  writer.type("T", job.widest());
  writer.real("turn", 2 * std::numbers::pi, job.widest());
  writer.define("BITS(j)", "((u64)bits[(j) + 1] << 32 | bits[j])");
  writer.define("UNIT(j)", node.dtype == DType::f32 ? "((T)(bits[j] >> 8) / 16777216)"
                                                    : "((T)(BITS(j) >> 11) / ((u64)1 << 53))");
  writer.define("RADIUS(j)", "sqrt(-2 * log(1 - UNIT(j)))");
  writer.define("RESULT", node.dtype == DType::s64 ? "BITS(0) >> 1"
                          : !is_normal             ? "UNIT(own)"
                          : node.dtype == DType::f64
                              ? "RADIUS(0) * cos(turn * UNIT(2))"
                              : "RADIUS(own & 2) * (own & 1 ? sin(turn * UNIT(own)) : cos(turn * "
                                "UNIT(own + 1)))");
  declare_store(job, writer);
  writer.each(node.shape.product(), R"(const u64 seed = state(0), stream = state(state_at(1));
const u64 block = QUOTIENT(i, sharing);
const int own = (int)REST(i, sharing);
u32 bits[4] = {(u32)block, (u32)(block >> 32), (u32)stream, (u32)(stream >> 32)};
u32 low = (u32)seed, high = (u32)(seed >> 32);
for (int j = 0; j < 10; ++j, low += 0x9e3779b9u, high += 0xbb67ae85u) {
  const u64 first = (u64)0xd2511f53u * bits[0], second = (u64)0xcd9e8d57u * bits[2];
  bits[0] = (u32)(second >> 32) ^ bits[1] ^ low;
  bits[1] = (u32)second;
  bits[2] = (u32)(first >> 32) ^ bits[3] ^ high;
  bits[3] = (u32)first;
}
STORE(i, RESULT);)");
}
}  // namespace

std::optional<Method> creation_method(const Task& task) {
  const Node& node = task.first();
  if (!node.op.is<ops::Iota>() && !node.op.is<ops::Random>()) return std::nullopt;
  return Method{node.op->name, Dims::iota(node.shape.rank()),
                node.op.is<ops::Iota>() ? write_iota : write_random};
}
}  // namespace onednnl::generated
