module;
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/op.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
thread_local Graph* recording = nullptr;

// Walks both shapes from the inside, in runs of old axes that are contiguous with each other. Each
// run must be split exactly by new axes.
std::optional<Layout> reshaped(const Layout& from, const Dims& shape) {
  Layout to{shape, row_major(shape), from.offset};
  if (from.is_row_major()) return to;
  int next = shape.rank() - 1;
  for (int axis = from.shape.rank() - 1; axis >= 0;) {
    if (from.shape[axis] == 1) {
      --axis;
      continue;
    }
    const Extent unit = from.strides[axis];
    Extent run = 1;
    while (axis >= 0 && (from.shape[axis] == 1 || from.strides[axis] == unit * run))
      run *= from.shape[axis--];
    Extent covered = 1;
    while (covered < run) {
      to.strides[next] = unit * covered;
      covered *= shape[next--];
    }
    if (covered != run) return std::nullopt;
  }
  return to;
}
}  // namespace

const char* name_of(Op op) {
#define ONEDNNL_NAME(name) #name,
  static constexpr const char* names[] = {ONEDNNL_OPS(ONEDNNL_NAME)};
#undef ONEDNNL_NAME
  return names[static_cast<int>(op)];
}

Digest digest_of(const Node& node) {
  Digest digest;
  digest.add(node.op, node.dtype, node.shape, node.params, node.custom ? node.custom->serial : 0);
  return node.op == Op::constant ? digest.add(digest_of(node.constant)) : digest;
}

Digest digest_of(const Value& value) {
  // Scalars and short lists are made anew each time that a function is recorded.
  constexpr Extent tiny = 256;
  Digest digest;
  digest.add(value.dtype(), value.layout());
  const Buffer& buffer = *value.buffer();
  if (buffer.size() > tiny) return digest.add(buffer.serial());
  return digest.add(buffer.size()).add_bytes(buffer.bytes(), buffer.size());
}

std::optional<Layout> view_layout(const Node& node, const Layout& input) {
  const Params& params = node.params;
  if (node.shape.contains(0)) return Layout{node.shape, row_major(node.shape)};
  switch (node.op) {
    case Op::transpose:
      return Layout{node.shape, input.strides.permuted(params.axes), input.offset};
    case Op::broadcast:
      return Layout{node.shape, broadcast_strides(input.shape, input.strides, node.shape),
                    input.offset};
    case Op::slice: {
      const Extent stride = input.strides[params.axis];
      return Layout{node.shape, input.strides.with(params.axis, stride * params.step),
                    input.offset + stride * params.start};
    }
    default:
      return reshaped(input, node.shape);
  }
}

Value Graph::append(Node node) {
  check(
      !closed_, Errc::invalid_graph,
      "a tensor has escaped from the compiled or differentiated function in which it was recorded");
  node.site = current_site();
  nodes_.push_back(std::move(node));
  return {shared_from_this(), size() - 1};
}

Value Graph::input(DType dtype, const Dims& shape) {
  check_shape(shape);
  return append({.op = Op::input, .dtype = dtype, .shape = shape, .variable = true});
}

Value Graph::record(Node node, std::span<const Value> inputs) {
  node.inputs.clear();
  node.variable = node.is_collective();
  for (const Value& input : inputs) {
    node.inputs.push_back(adopt(input).node());
    node.variable |= nodes_[node.inputs.back()].variable;
  }
  return append(std::move(node));
}

Value Graph::adopt(const Value& value) {
  if (value.graph()) {
    check(value.graph().get() == this, Errc::invalid_graph,
          "the tensors belong to two different graphs");
    return value;
  }
  return append({.op = Op::constant,
                 .dtype = value.dtype(),
                 .shape = value.shape(),
                 .constant = value.buffer()->is_borrowed() ? owned_copy(value) : value});
}

std::vector<int> Program::count_uses() const {
  std::vector<int> uses(graph->size());
  for (const NodeId output : outputs) ++uses[output];
  for (NodeId id = graph->size() - 1; id >= 0; --id) {
    if ((*graph)[id].is_collective()) ++uses[id];
    if (uses[id] == 0) continue;
    for (const NodeId input : (*graph)[id].inputs) ++uses[input];
  }
  return uses;
}

Recording::Recording(Graph* graph) : outer_(std::exchange(recording, graph)) {}
Recording::~Recording() { recording = outer_; }

Graph* Recording::graph_for(std::span<const Value> inputs) {
  if (recording) return recording;
  for (const Value& input : inputs)
    if (input.graph()) return input.graph().get();
  return nullptr;
}
}  // namespace onednnl::core
