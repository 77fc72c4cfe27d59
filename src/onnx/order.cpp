// The order of a model's nodes, and which of them its outputs need.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
class Sorter {
 public:
  explicit Sorter(Model& model)
      : model_(model), makers_(model.names.size()), needed_(model.names.size()) {
    for (Slot slot = 0; slot < std::ssize(makers_); ++slot) {
      makers_[slot].is_defined = model.constants[slot].ok();
      originals_.push_back(slot);
    }
    claim_values(model);
    drop_invariants(model);
  }

  /// Returns what the block reads from outside itself.
  std::vector<Slot> arrange(Block& block) {
    for (Port& output : block.outputs) {
      output.slot = original(output.slot);
      check(output.slot != absent && makers_[output.slot].is_defined, Errc::invalid_file,
            "nothing defines the output \"{}\"", printable(output.name));
    }
    for (Node& node : block.nodes) {
      for (Slot& input : node.inputs) input = original(input);
      for (Block& inner : node.blocks)
        for (const Slot slot : arrange(inner)) node.captures.push_back(slot);
      make_distinct(node.captures);
    }
    const std::vector<int> order = sorted(block);
    std::vector<Slot> outside;
    const auto need = [&](Slot slot) {
      if (makers_[slot].block == &block)
        needed_[slot] = true;
      else
        outside.push_back(slot);
    };
    for (const Port& output : block.outputs) need(output.slot);
    std::vector<Node> backwards;
    for (std::size_t left = order.size(); left > 0; --left) {
      Node& node = block.nodes[order[left - 1]];
      for (Slot& output : node.outputs)
        if (output != absent && !needed_[output]) output = absent;
      if (std::ranges::count(node.outputs, absent) == std::ssize(node.outputs)) continue;
      for_each_operand(node, need);
      backwards.push_back(std::move(node));
    }
    block.nodes.assign(std::move_iterator{backwards.rbegin()},
                       std::move_iterator{backwards.rend()});
    return outside;
  }

 private:
  struct Maker {
    bool is_defined = false;
    const Block* block = nullptr;
    int node = -1;
  };

  /// An Identity only gives a value another name.
  void claim_values(const Block& block) {
    const auto claim = [&](Slot slot, int node) {
      check(!makers_[slot].is_defined, Errc::invalid_file, "the value \"{}\" is defined twice",
            printable(model_.names[slot]));
      makers_[slot] = {true, &block, node};
    };
    for (const Port& input : block.inputs) claim(input.slot, -1);
    for (int i = 0; i < std::ssize(block.nodes); ++i) {
      const Node& node = block.nodes[i];
      for (const Slot output : node.outputs)
        if (output != absent) claim(output, i);
      if (node.op == "Identity" && node.importer && node.outputs[0] != absent)
        originals_[node.outputs[0]] = node.inputs[0];
      for (const Block& inner : node.blocks) claim_values(inner);
    }
  }

  /// A value that a loop carries unchanged is the one that it was given. TensorFlow's converter
  /// passes weights so, which have to be constants to be packed.
  void drop_invariants(Block& block) {
    for (Node& node : block.nodes) {
      for (Block& inner : node.blocks) drop_invariants(inner);
      if (node.op != "Loop" || node.blocks.size() != 1) continue;
      Block& body = node.blocks[0];
      const Extent carried = std::ssize(node.inputs) - 2;
      if (body.inputs.size() != node.inputs.size() || std::ssize(node.outputs) < carried ||
          body.outputs.size() != node.outputs.size() + 1)
        continue;
      for (Extent i = carried - 1; i >= 0; --i) {
        if (original(body.outputs[i + 1].slot) != body.inputs[i + 2].slot) continue;
        for (const Slot name : {body.inputs[i + 2].slot, node.outputs[i]})
          if (name != absent) originals_[name] = node.inputs[i + 2];
        node.inputs.erase(node.inputs.begin() + i + 2);
        body.inputs.erase(body.inputs.begin() + i + 2);
        body.outputs.erase(body.outputs.begin() + i + 1);
        node.outputs.erase(node.outputs.begin() + i);
      }
    }
  }

  Slot original(Slot slot) {
    std::vector<Slot> chain;
    for (; slot != absent && originals_[slot] != slot; slot = originals_[slot]) {
      if (chain.size() > originals_.size()) fail_in_cycle(slot, "Identity");
      chain.push_back(slot);
    }
    for (const Slot link : chain) originals_[link] = slot;
    return slot;
  }

  [[noreturn]] void fail_in_cycle(Slot slot, const char* label) const {
    fail(Errc::invalid_file, "the graph has a cycle: \"{}\" depends on itself through {}",
         printable(model_.names[slot]), label);
  }

  /// Keeps the file's order where that is valid. No recursion, for a chain may be very long.
  std::vector<int> sorted(const Block& block) const {
    enum class State { new_, open, done };
    std::vector<State> states(block.nodes.size());
    std::vector<int> order;
    std::vector<std::pair<int, std::size_t>> path;  // A node, and its next operand.
    for (int first = 0; first < std::ssize(block.nodes); ++first) {
      if (states[first] == State::new_) path.emplace_back(first, 0);
      while (!path.empty()) {
        const int at = path.back().first;
        const Node& node = block.nodes[at];
        const std::size_t next = path.back().second++, inputs = node.inputs.size();
        states[at] = State::open;
        if (next == inputs + node.captures.size()) {
          states[at] = State::done;
          order.push_back(at);
          path.pop_back();
          continue;
        }
        const Slot input = next < inputs ? node.inputs[next] : node.captures[next - inputs];
        if (input == absent) continue;
        const Maker& maker = makers_[input];
        if (!maker.is_defined)
          fail(Errc::invalid_file, "{} reads \"{}\", which nothing defines", node.label,
               printable(model_.names[input]));
        if (maker.block != &block || maker.node < 0) continue;
        if (states[maker.node] == State::open) fail_in_cycle(input, node.label);
        if (states[maker.node] == State::new_) path.emplace_back(maker.node, 0);
      }
    }
    return order;
  }

  Model& model_;
  std::vector<Maker> makers_;
  std::vector<Slot> originals_;
  std::vector<bool> needed_;
};

/// Notes the ops that we lack, and marks what shapes and branches follow from.
void survey(Model& model, const Block& block, std::vector<bool>& decides) {
  for (std::size_t left = block.nodes.size(); left > 0; --left) {
    const Node& node = block.nodes[left - 1];
    if (!node.importer) ++model.unsupported[node.op];
    const bool passes_on = any_marked(node.outputs, decides);
    for (const Block& inner : node.blocks) {
      for (const Port& output : inner.outputs)
        decides[output.slot] = decides[output.slot] || passes_on;
      survey(model, inner, decides);
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      if (node.inputs[i] != absent &&
          (reads_data(node, i) || (passes_on && !reads_only_the_type(node, i))))
        decides[node.inputs[i]] = true;
  }
}
}  // namespace

void make_distinct(std::vector<Slot>& slots) {
  std::ranges::sort(slots);
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
}

void put_in_order(Model& model) {
  Sorter{model}.arrange(model);
  check(!model.outputs.empty(), Errc::invalid_file, "it has no outputs");
  std::vector<bool> decides(model.names.size());
  survey(model, model, decides);
  for (Port& input : model.inputs) input.decides_shapes = decides[input.slot];
}
}  // namespace onednnl::importer
