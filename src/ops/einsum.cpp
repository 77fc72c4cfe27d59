// Einstein's notation, as one matrix product after another.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
std::string letters_of(const Dims& codes) {
  std::string letters;
  for (const Extent code : codes) letters += static_cast<char>(code);
  return letters;
}

/// A tensor with a letter for each axis.
struct Lettered {
  Value value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Dims extents(std::string_view wanted) const {
    Dims found;
    for (const char letter : wanted)
      found.push_back(has(letter) ? value.shape()[static_cast<Extent>(letters.find(letter))] : 1);
    return found;
  }
  /// With exactly these axes in this order: the others are summed, and missing ones have extent 1.
  Value as(const std::string& wanted) const {
    Dims summed, order;
    for (int axis = 0; axis < value.rank(); ++axis)
      if (wanted.find(letters[axis]) == std::string::npos) summed.push_back(axis);
    for (const char letter : wanted)
      if (has(letter)) order.push_back(static_cast<Extent>(letters.find(letter)));
    const Value total = summed.rank() == 0 ? value : reduce(Reducer::sum, value, summed, true);
    return reshape(transpose(cast(total, value.dtype()), order + summed), extents(wanted));
  }
};

/// Axes that share a letter become one, their diagonal.
Lettered with_distinct_letters(Lettered x) {
  for (int axis = x.value.rank() - 1; axis > 0; --axis) {
    const auto first = static_cast<int>(x.letters.find(x.letters[axis]));
    if (first == axis) continue;
    const Dims shape = x.value.shape();
    const Value at =
        reshape(iota(shape[axis], x.value), Dims::filled(shape.rank(), 1).with(first, shape[axis]));
    x.value = squeeze(gather(x.value, axis, broadcast_to(at, shape.with(axis, 1))), axis);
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
  const std::size_t rank = batch.size() + std::max<std::size_t>(rows.size() + columns.size(), 2);
  check(rank <= max_rank, Errc::invalid_shape, "a product has {} axes, and {} are allowed", rank,
        max_rank);
  const Dims depth = rules::broadcast(a.extents(inner), b.extents(inner)).shape;
  const auto stacked = [&](const Lettered& x, const std::string& own) {
    const Value full = broadcast_to(x.as(batch + own + inner), x.extents(batch + own) + depth);
    return reshape(full, x.extents(batch) + Dims{x.extents(own).product(), depth.product()});
  };
  const Value both = matmul(stacked(a, rows), swap_axes(stacked(b, columns), -1, -2));
  return {
      reshape(both, both.shape().slice(0, both.rank() - 2) + a.extents(rows) + b.extents(columns)),
      batch + rows + columns};
}
}  // namespace

Value einsum(std::string_view equation, std::span<const Value> operands) {
  std::vector<Dims> shapes;
  std::string listed;
  for (const Value& x : operands) {
    check_numeric(x);
    check_same_dtype(operands[0], x);
    shapes.push_back(x.shape());
    listed += (listed.empty() ? "" : ", ") + core::describe(x);
  }
  const Equation parsed{equation, shapes};
  if (!parsed.result)
    fail(Errc::invalid_shape, "the equation does not fit {}: {}", listed, parsed.result.broken);
  std::vector<Lettered> terms;
  for (const Value& x : operands)
    terms.push_back(
        with_distinct_letters({x, letters_of(parsed.codes(terms.size(), x.rank()).shape)}));
  const std::string result = letters_of(parsed.result_codes);
  Lettered total = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string later = result;
    for (std::size_t j = i + 1; j < terms.size(); ++j) later += terms[j].letters;
    total = contracted(total, terms[i], later);
  }
  return total.as(result);
}
}  // namespace onednnl::ops
