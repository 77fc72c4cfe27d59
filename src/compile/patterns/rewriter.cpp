// The pattern rewriter: it rebuilds a graph, and tries its rules on each new node.
module;
#include <range/v3/algorithm/none_of.hpp>
#include <range/v3/view/iota.hpp>

#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"
#include "compile/patterns/views.hpp"

namespace onednnl::passes {
namespace {
/// A rule sees what the rules have made of the nodes before its own. Where none matches, the result
/// is the program itself. The first rule is for nodes of f32.
Program replace_matches(const Program& program, core::FunctionRef<Replacement(NodeCursor)> rule,
                        const std::function<Replacement(NodeCursor)>& rule_for_bytes = {}) {
  const auto replacement_for = [&](NodeCursor y) -> Replacement {
    const core::Node& node = y.node();
    if (!node.variable || node.shape.product() == 0 || y.uses() == 0) return nullptr;
    if (node.dtype == DType::f32) return rule(y);
    const bool is_byte = node.dtype == DType::u8 || node.dtype == DType::s8;
    return is_byte && rule_for_bytes ? rule_for_bytes(y) : nullptr;
  };
  const CountedGraph before{program.graph, program.count_uses()};
  if (ranges::none_of(ranges::views::iota(NodeId{0}, program.graph->size()),
                      [&](NodeId id) { return bool(replacement_for({before, id})); }))
    return program;

  std::optional<CountedGraph> after;
  return rewrite(program, [&](NodeId id, std::span<const Value> inputs) {
    core::Outputs y = same((*program.graph)[id], inputs);
    if (!(*program.graph)[id].variable) return y;
    if (!after) after.emplace(CountedGraph{y.first.graph(), {}});
    const auto note_uses = [&] {
      after->uses.resize(after->graph->size(), 1);
      after->uses[y.first.node()] = before.uses[id];
    };
    note_uses();
    if (const Replacement replacement = replacement_for({*after, y.first.node()})) {
      y = replacement();
      note_uses();
    }
    return y;
  });
}
}  // namespace

Program fuse_patterns(const Program& program, const core::Target& target) {
  const auto first_match = [&](NodeCursor y) {
    for (const auto rule :
         {with_sums_scaled, as_activation_or_norm, with_weight_or_bias, as_attention})
      if (Replacement replacement = rule(y)) return replacement;
    if (Replacement replacement = as_int8(y, target)) return replacement;
    return leaves_layers_to_onednn(target) ? nullptr : as_block_product(y);
  };
  Program fused = replace_matches(program, first_match, [&](NodeCursor y) {
    const Replacement written = with_codes_written(y);
    return written ? written : as_table(y, target);
  });
  // Only now is it known which codes have no other reader than one table.
  fused = replace_matches(
      fused, [](NodeCursor) { return Replacement{}; },
      [](NodeCursor y) {
        for (const auto rule : {with_tables_joined, with_table_applied})
          if (Replacement replacement = rule(y)) return replacement;
        return with_codes_written(y);
      });
  // This comes last, for it removes the codes by which int8 layers are found.
  const Program rounded = replace_matches(fused, [](NodeCursor y) { return as_rounding(y); });
  // Layers that share a mask have each prepared it. Merge those ops.
  return rounded.graph == program.graph ? program : simplify(rounded, true);
}

Program join_static_layers(const Program& program) {
  return replace_matches(program, [](NodeCursor y) { return with_input_written(y); });
}

Program fold_batch_norms(const Program& program) {
  return replace_matches(program, [](NodeCursor y) {
    return y.def().is_elementwise ? with_channel_constant_folded(y) : with_batch_norm_folded(y);
  });
}

Program move_views(const Program& program) {
  return replace_matches(program, [](NodeCursor y) {
    return y.node().is_view() ? with_views_joined(y) : with_views_after(y);
  });
}
}  // namespace onednnl::passes
