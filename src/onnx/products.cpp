// Importers of matrix products.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
Value gemm(In n) {
  const auto matrix = [&](int operand, const char* transposes) {
    return n.flag(transposes) ? ops::swap_axes(n.ranked(operand, 2, 2), 0, 1)
                              : n.ranked(operand, 2, 2);
  };
  const double alpha = n.real("alpha", 1), beta = n.optional(2) ? n.real("beta", 1) : 0;
  // Integers stay integers, unless a factor is a fraction.
  const bool whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](const Value& x, double factor) {
    const Value wide = whole ? x : as_real(x);
    return factor == 1 ? wide : wide * factor;
  };
  Value y = scaled(ops::matmul(matrix(0, "transA"), matrix(1, "transB")), alpha);
  if (beta != 0) {
    check(bool(core::rules::broadcast_to(n[2].shape(), y.shape())), Errc::invalid_shape,
          "{} does not broadcast to {}", n[2], y);
    y = y + scaled(n[2], beta);
  }
  return ops::cast(y, n[0].dtype());
}

/// A tensor with a letter for each axis. Those of an ellipsis have the codes 1, 2, ... from its
/// end.
struct Lettered {
  Value value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Dims extents(std::string_view wanted) const {
    Extents found;
    for (const char letter : wanted)
      found.push_back(has(letter) ? value.shape()[static_cast<Extent>(letters.find(letter))] : 1);
    return dims_of(found);
  }
  /// With exactly these axes in this order: the others are summed, and missing ones have extent 1.
  Value as(const std::string& wanted) const {
    Dims summed, order;
    for (int axis = 0; axis < value.rank(); ++axis)
      if (wanted.find(letters[axis]) == std::string::npos) summed.push_back(axis);
    for (const char letter : wanted)
      if (has(letter)) order.push_back(static_cast<Extent>(letters.find(letter)));
    const Value total =
        summed.rank() == 0 ? value : ops::reduce(ops::Reducer::sum, value, summed, true);
    return ops::reshape(ops::transpose(ops::cast(total, value.dtype()), order + summed),
                        extents(wanted));
  }
};

std::string spelled(std::string term, int hidden) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  for (const char letter : term)
    check((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z', Errc::invalid_arguments,
          "the term \"{}\" has more than letters", printable(term));
  for (int i = 1; dots != std::string::npos && i <= hidden; ++i)
    term.insert(dots, 1, static_cast<char>(i));
  return term;
}

/// Axes that share a letter become one, their diagonal.
Lettered with_distinct_letters(Lettered x) {
  for (int axis = x.value.rank() - 1; axis > 0; --axis) {
    const auto first = static_cast<int>(x.letters.find(x.letters[axis]));
    if (first == axis) continue;
    const Dims shape = x.value.shape();
    check(shape[first] == shape[axis], Errc::invalid_shape, "axes {} and {} of {} have no diagonal",
          first, axis, x.value);
    const Value at =
        ops::broadcast_to(positions(shape[axis], first, shape.rank()), shape.with(axis, 1));
    x.value = ops::squeeze(ops::gather(x.value, axis, at), axis);
    x.letters.erase(axis, 1);
  }
  return x;
}

/// One product. `later` has the letters that must outlast it.
Lettered contracted(const Lettered& a, const Lettered& b, const std::string& later) {
  std::string batch, rows, inner, columns;
  for (const char letter : a.letters) {
    const bool stays = later.find(letter) != std::string::npos;
    if (stays || b.has(letter)) (!stays ? inner : b.has(letter) ? batch : rows) += letter;
  }
  for (const char letter : b.letters)
    if (!a.has(letter) && later.find(letter) != std::string::npos) columns += letter;
  const Dims depth = core::rules::broadcast(a.extents(inner), b.extents(inner)).shape;
  const auto stack = [&](const Lettered& x, const std::string& own) {
    const Value full = x.as(batch + own + inner);
    Extents shape;
    for (const Extent extent : x.extents(batch)) shape.push_back(extent);
    shape.insert(shape.end(), {x.extents(own).product(), depth.product()});
    return ops::reshape(ops::broadcast_to(full, x.extents(batch + own) + depth), dims_of(shape));
  };
  const Value product = ops::matmul(stack(a, rows), ops::swap_axes(stack(b, columns), -1, -2));
  Extents shape{product.shape().begin(), product.shape().end() - 2};
  for (const Dims& part : {a.extents(rows), b.extents(columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {ops::reshape(product, dims_of(shape)), batch + rows + columns};
}

Value einsum(In n) {
  std::string equation = n.attribute("equation")->texts.at(0);
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<Lettered> terms;
  std::string all;
  int most_hidden = 0;
  for (std::string rest = equation.substr(0, arrow) + ","; !rest.empty();) {
    const std::string term = rest.substr(0, rest.find(','));
    rest.erase(0, term.size() + 1);
    const Value& x = n[static_cast<int>(terms.size())];
    const int hidden = x.rank() - static_cast<int>(spelled(term, 0).size());
    terms.push_back({x, spelled(term, hidden)});
    check(std::ssize(terms.back().letters) == x.rank(), Errc::invalid_shape,
          "the term \"{}\" does not fit {}", term, x);
    all += terms.back().letters;
    terms.back() = with_distinct_letters(terms.back());
    most_hidden = std::max(most_hidden, hidden);
  }
  check(terms.size() == n.operands().size(), Errc::invalid_arguments,
        "it has more inputs than terms");
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter)
    if (std::count(all.begin(), all.end(), letter) == 1) result += letter;
  result = spelled(result, most_hidden);
  for (const char letter : result)
    check(all.find(letter) != std::string::npos &&
              std::count(result.begin(), result.end(), letter) == 1,
          Errc::invalid_arguments, "the result has a letter twice, or one that no term has");

  Lettered total = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string later = result;
    for (std::size_t j = i + 1; j < terms.size(); ++j) later += terms[j].letters;
    total = contracted(total, terms[i], later);
  }
  return total.as(result);
}

constexpr Importer product_table[] = {
    {"Einsum", einsum},
    {"Gemm", gemm},
    {"MatMul", [](In n) { return ops::matmul(n[0], n[1]); }},
};
}  // namespace

std::span<const Importer> product_importers() { return product_table; }
}  // namespace onednnl::importer
