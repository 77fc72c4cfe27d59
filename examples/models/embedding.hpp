// Sentence vectors from BERT, in padded batches.
#pragma once
#include "models/bert.hpp"

namespace models {
using Encoder = Compiled<Tensor<f32, 2>(Tensor<s64, 2>, Tensor<boolean, 2>)>;

/// A row for each list of token ids, in their order. There must be at least one.
inline Tensor<f32, 2> embed(const Encoder& encoder, const std::vector<std::vector<s64>>& texts) {
  // Texts of like length share a batch, so that little of it is padding.
  constexpr Extent tokens_in_a_batch = 2048;
  std::multimap<Extent, std::size_t, std::greater<>> longest_first;
  for (std::size_t i = 0; i < texts.size(); ++i) longest_first.emplace(std::ssize(texts[i]), i);

  std::vector<Tensor<f32, 1>> vectors(texts.size());
  for (auto next = longest_first.begin(); next != longest_first.end();) {
    const Extent width = next->first;
    std::vector<std::size_t> members;
    std::vector<s64> ids, lengths;
    do {
      members.push_back(next->second);
      lengths.push_back(next->first);
      ids.insert(ids.end(), texts[next->second].begin(), texts[next->second].end());
      ids.resize(members.size() * width);
      ++next;
    } while (next != longest_first.end() && std::ssize(ids) + width <= tokens_in_a_batch &&
             2 * next->first >= width);

    const auto mask = arange<s64>(width) < must(Tensor<s64, 2>::from(lengths, {members.size(), 1}));
    const auto batch = must(encoder(Tensor<s64, 2>::from(ids, {members.size(), width}), mask));
    for (Extent row = 0; row < std::ssize(members); ++row)
      vectors[members[row]] = select<0>(batch, row);
  }
  return must(stack<0>(vectors).checked());
}
}  // namespace models
