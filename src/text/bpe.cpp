// Byte-pair encoding.
module;
#include <bit>
#include <queue>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

std::int64_t pair_key(std::int64_t left, std::int64_t right) {
  return left * Vocabulary::id_limit + right;
}

}  // namespace

void Bpe::add_merge(std::string_view left, std::string_view right, const Vocabulary& vocabulary) {
  const std::int64_t left_id = vocabulary.require(left, "merges");
  const std::int64_t right_id = vocabulary.require(right, "merges");
  const std::int64_t result = vocabulary.require(std::string(left).append(right), "merges");
  const auto is_same = [&](std::int32_t rank) {
    return merges_[rank].left == left_id && merges_[rank].right == right_id;
  };
  index_.put(pair_key(left_id, right_id), static_cast<std::int32_t>(merges_.size()), is_same);
  merges_.push_back({static_cast<std::int32_t>(left_id), static_cast<std::int32_t>(right_id),
                     static_cast<std::int32_t>(result)});
}

std::optional<Bpe::Merge> Bpe::find_merge(std::int64_t left, std::int64_t right,
                                          const Vocabulary& vocabulary) const {
  if (scores.empty()) {
    const auto is_same = [&](std::int32_t rank) {
      return merges_[rank].left == left && merges_[rank].right == right;
    };
    const std::int32_t rank = index_.find(pair_key(left, right), is_same);
    return rank < 0 ? std::nullopt
                    : std::optional{Merge{static_cast<std::size_t>(rank), merges_[rank].result}};
  }
  const auto result = vocabulary.find(*vocabulary.token(left) + *vocabulary.token(right));
  if (!result) return std::nullopt;
  // The bits of a float rise with its magnitude.
  const auto bits = std::bit_cast<std::uint32_t>(scores[*result] + 0.0F);
  return Merge{bits >> 31 != 0 ? bits : 0x7fffffff - bits, *result};
}

Ids Bpe::symbols_of(std::string_view word, const Vocabulary& vocabulary) const {
  Ids symbols;
  bool after_unknown = false;
  while (!word.empty()) {
    const std::size_t size = first_character(word).size;
    const auto id = vocabulary.find(word.substr(0, size));
    const bool is_spelled = !id && bytes && bytes->spell(word.substr(0, size), symbols);
    if (id) {
      symbols.push_back(*id);
    } else if (!is_spelled && unknown && !(fuse_unknown && after_unknown)) {
      symbols.push_back(*unknown);
    }
    after_unknown = !id && !is_spelled;
    word.remove_prefix(size);
  }
  return symbols;
}

void Bpe::encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const {
  if (const auto whole = ignore_merges ? vocabulary.find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }

  // The symbols form a linked list, in which `end` stands for no neighbour.
  Ids symbols = symbols_of(word, vocabulary);
  const std::size_t end = symbols.size();
  struct Links {
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Links> links(end);
  for (std::size_t i = 0; i < end; ++i) links[i] = {i == 0 ? end : i - 1, i + 1};
  const auto merge_at = [&](std::size_t i) {
    return i == end || links[i].next == end
               ? std::nullopt
               : find_merge(symbols[i], symbols[links[i].next], vocabulary);
  };

  using RankAndPlace = std::pair<std::size_t, std::size_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto offer = [&](std::size_t i) {
    if (const auto merge = merge_at(i)) queue.emplace(merge->rank, i);
  };
  for (std::size_t i = 0; i < end; ++i) offer(i);

  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    // An entry is stale if either of its symbols has since gone into another merge.
    const auto merge = merge_at(left);
    if (!merge || merge->rank != rank) continue;
    symbols[left] = merge->result;
    const std::size_t after = std::exchange(links[links[left].next].next, end);
    links[left].next = after;
    if (after != end) links[after].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  for (std::size_t i = 0; i != end; i = links[i].next) ids.push_back(symbols[i]);
}
}  // namespace onednnl::text::inner
