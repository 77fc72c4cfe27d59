// Finds formulas in a graph. The arithmetic on both sides is multiplied out into sums of products,
// whose terms and factors are paired in any order. Other ops must be the same on both sides.
module;
#include <numeric>

#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
/// A formula's first nodes.
enum Wildcard : NodeId { wildcard_x, wildcard_eps, wildcard_row };

struct Factor {
  NodeCursor base;
  double exponent = 1;
  int first_axis = 0;  ///< The axis of the whole on which broadcasting puts the base's first.
};
struct Monomial {
  double coefficient = 1;
  int extreme_numbers = 0;  ///< How many of the coefficient's factors are not moderate.
  std::vector<Factor> factors = {};
};
using Polynomial = std::vector<Monomial>;

/// No formula has more terms in a sum, or more factors in a term, or deeper arithmetic.
constexpr std::size_t max_parts = 3;
constexpr int max_depth = 8;

bool is_arithmetic(NodeCursor y) {
  const Algebra::Kind kind = y.algebra().kind;
  return kind == Algebra::sum || kind == Algebra::product || kind == Algebra::power;
}

Polynomial times(const Polynomial& left, const Polynomial& right) {
  Polynomial product;
  for (const Monomial& a : left) {
    for (const Monomial& b : right) {
      Monomial& term = product.emplace_back(a);
      term.coefficient *= b.coefficient;
      term.extreme_numbers += b.extreme_numbers;
      term.factors.insert(term.factors.end(), b.factors.begin(), b.factors.end());
    }
  }
  return product;
}

/// It stops at values with several uses, as every formula's x is. Like terms are not joined, for
/// those that cancel would make NaN of an infinity.
Polynomial multiplied_out(const Factor& whole, int depth = 0) {
  const auto& [y, exponent, first_axis] = whole;
  if (const std::optional<double> number = y.number())
    return {{std::pow(*number, exponent), is_moderate(*number) ? 0 : 1}};
  const auto as_it_is = [&] { return Polynomial{{.factors = {whole}}}; };
  if (!y.is_variable() || (depth > 0 && y.uses() > 1) || depth == max_depth || first_axis != 0)
    return as_it_is();
  // A mean's axis may be dropped, and put back some ops later.
  if (y.is_reshape() &&
      (y.shape() == y[0].shape() + Dims{1} || y.shape() + Dims{1} == y[0].shape()))
    return multiplied_out({y[0], exponent}, depth + 1);
  const auto operand = [&](int i, double power) {
    const Dims shape = y[i].shape();
    const int axis = shape.product() == 1 ? 0 : y.shape().rank() - shape.rank();
    return multiplied_out({y[i], power, axis}, depth + 1);
  };

  const auto [kind, numbers] = y.algebra();
  Polynomial result;
  if (kind == Algebra::sum && exponent == 1) {
    for (int i = 0; i < y.input_count(); ++i)
      for (Monomial& term : times(operand(i, 1), {{numbers[i]}})) result.push_back(std::move(term));
  } else if (kind == Algebra::product && std::abs(exponent) == 1) {
    result = operand(0, exponent * numbers[0]);
    if (numbers[1] != 0) result = times(result, operand(1, exponent * numbers[1]));
  } else if (kind == Algebra::power && std::abs(exponent) == 1) {
    const double power = y[1].number().value_or(0);
    if (power == 2 || power == 3) {
      const Polynomial base = operand(0, exponent);
      result = times(base, power == 2 ? base : times(base, base));
    } else if (power == -1 || std::abs(power) == 0.5) {
      result = operand(0, exponent * power);
    }
  }
  return result.empty() || result.size() > max_parts ? as_it_is() : result;
}

/// Within the rounding of a few f32 constants.
bool is_near(double a, double b) { return std::abs(a - b) <= 4e-7 * std::abs(b); }

/// In each method, the first argument is of the formula, and the second of the graph.
struct Matcher {
  Dims shape;  ///< Of the result.
  /// Whether the formula was recorded in that shape, so that its axes and counts can be compared.
  bool is_exact;
  Formula::Match found = {};

  bool matches(NodeCursor wanted, NodeCursor given) {
    if (wanted.id() == wildcard_x) return matches(Factor{wanted}, Factor{given});
    return in_some_order(multiplied_out({wanted}), multiplied_out({given}));
  }

  bool matches(Monomial wanted, const Monomial& given) {
    if (wanted.factors.size() == 1 && wanted.factors[0].base.id() == wildcard_eps) {
      found.eps = given.coefficient;
      return given.factors.empty() && given.extreme_numbers <= 1 && found.eps >= 0 &&
             std::isfinite(static_cast<float>(found.eps));
    }
    if (is_exact && (!is_near(given.coefficient, wanted.coefficient) ||
                     given.extreme_numbers > wanted.extreme_numbers))
      return false;
    if (wanted.factors.size() > given.factors.size())
      std::erase_if(wanted.factors, [](const Factor& f) { return f.base.id() == wildcard_row; });
    return in_some_order(wanted.factors, given.factors);
  }

  bool matches(const Factor& wanted, const Factor& given) {
    const NodeCursor a = wanted.base, b = given.base;
    if (wanted.exponent != given.exponent) return false;
    if (a.id() == wildcard_row) {
      found.row = b;
      return b.is_row_of(shape) && given.first_axis + b.shape().rank() == shape.rank();
    }
    if (given.first_axis != 0) return false;
    if (a.id() == wildcard_x) {
      if (!found.x) found.x = b;
      return found.x == b && b.shape() == shape && b.node().dtype == DType::f32;
    }
    if (is_arithmetic(a)) return matches(a, b);
    if (&a.def() != &b.def() || (is_exact && !have_same_attributes(a.node().op, b.node().op)))
      return false;
    for (int i = 0; i < a.input_count(); ++i)
      if (!matches(a[i], b[i])) return false;
    return true;
  }

  static bool have_same_attributes(const core::Op& wanted, const core::Op& given) {
    if (!wanted->is_elementwise) {
      core::Digest a, b;
      wanted.add_to(a);
      given.add_to(b);
      return a == b;
    }
    const std::array<double, 2> a = wanted.coefficients(), b = given.coefficients();
    return is_near(b[0], a[0]) && is_near(b[1], a[1]);
  }

  template <class Part>
  bool in_some_order(const std::vector<Part>& wanted, const std::vector<Part>& given) {
    if (wanted.size() != given.size()) return false;
    std::vector<int> order(given.size());
    std::iota(order.begin(), order.end(), 0);
    const Formula::Match before = found;
    do {
      found = before;
      if (std::equal(wanted.begin(), wanted.end(), order.begin(),
                     [&](const Part& part, int i) { return matches(part, given[i]); }))
        return true;
    } while (std::next_permutation(order.begin(), order.end()));
    return false;
  }
};

/// Whether y is made by arithmetic from such an op. It spares most nodes the work of a match.
bool leads_back_to(const core::OpDef& def, NodeCursor y, int depth = 0) {
  if (&y.def() == &def) return true;
  if (depth == max_depth || (!is_arithmetic(y) && !y.node().is_view())) return false;
  for (int i = 0; i < y.input_count(); ++i)
    if (y[i].is_variable() && y[i].uses() == 1 && leads_back_to(def, y[i], depth + 1)) return true;
  return false;
}

/// Whether the values between the wildcards and y have no use but to make y.
bool is_self_contained(NodeCursor y, const Formula::Match& match) {
  // Inputs have lower ids, so they are added ahead of this walk.
  std::map<NodeId, std::pair<NodeCursor, int>, std::greater<>> reached{{y.id(), {y, y.uses()}}};
  for (const auto& [id, entry] : reached) {
    const auto& [node, uses_inside] = entry;
    if (uses_inside < node.uses()) return false;
    for (int i = 0; i < node.input_count(); ++i)
      if (node[i].is_variable() && node[i] != match.x && node[i] != match.row)
        ++reached.try_emplace(node[i].id(), node[i], 0).first->second.second;
  }
  return true;
}
}  // namespace

Formula::Formula(Value (*write)(const Wildcards&)) : write_(write), sample_(recorded({2, 3})) {
  for (NodeId id = 0; id < sample_.graph->size(); ++id)
    if (const NodeCursor node{sample_, id}; node.is_variable() && !is_arithmetic(node))
      last_function_ = &node.def();
}

// On a device of its own, so that a formula holds nothing of a user's engine.
CountedGraph Formula::recorded(const Dims& shape) const {
  static const core::DevicePtr& device = *new core::DevicePtr{core::make_device({})};
  const core::DeviceScope scope{device};
  const auto graph = std::make_shared<core::Graph>(device);
  const core::Recording recording{graph.get()};
  const auto input = [&](const Dims& of) { return graph->input(DType::f32, of); };
  const Value y = write_({input(shape), input({}), input(shape)});
  return {graph, Program{graph, {}, {y.node()}}.count_uses()};
}

std::optional<Formula::Match> Formula::match(NodeCursor y) const {
  const auto match_with = [&](const CountedGraph& formula, bool is_exact) {
    Matcher matcher{y.shape(), is_exact};
    const bool matches = matcher.matches(NodeCursor{formula, formula.graph->size() - 1}, y);
    return matches ? std::optional{matcher.found} : std::nullopt;
  };
  if (!leads_back_to(*last_function_, y)) return std::nullopt;
  const std::optional<Match> likely = match_with(sample_, false);
  if (!likely || !is_self_contained(y, *likely)) return std::nullopt;
  return match_with(recorded(y.shape()), true);
}
}  // namespace onednnl::passes
