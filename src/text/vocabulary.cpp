// Finding tokens by their spelling or their starts, and the tokens for single bytes.
module;
#include <charconv>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
void HashIndex::grow() {
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (slot.place < 0) continue;
    std::size_t at = slot.hash;
    while (slots_[at &= slots_.size() - 1].place >= 0) ++at;
    slots_[at] = slot;
  }
}

void Vocabulary::add(std::string_view token, std::int64_t id) {
  if (id < 0 || id >= id_limit)
    throw std::runtime_error(
        core::text("the id {} of \"{}\" is not from 0 to {}", id, token, id_limit - 1));
  if (id >= end_id()) places_.resize(id + 1, -1);
  places_[id] = static_cast<std::int32_t>(entries_.size());
  index_.put(std::hash<std::string_view>{}(token), places_[id],
             [&](std::int32_t place) { return entries_[place].first == token; });
  entries_.emplace_back(token, id);
  longest_ = std::max(longest_, token.size());
}

std::optional<std::int64_t> Vocabulary::find(std::string_view token) const {
  const std::int32_t found =
      index_.find(std::hash<std::string_view>{}(token),
                  [&](std::int32_t place) { return entries_[place].first == token; });
  return found < 0 ? std::nullopt : std::optional{entries_[found].second};
}

std::int64_t Vocabulary::require(std::string_view token, std::string_view role) const {
  if (const auto id = find(token)) return *id;
  throw std::runtime_error(core::text("\"{}\" in {} is not in the vocabulary", token, role));
}

const std::string* Vocabulary::token(std::int64_t id) const {
  return id >= 0 && id < end_id() && places_[id] >= 0 ? &entries_[places_[id]].first : nullptr;
}

void PrefixSet::assign(std::vector<std::pair<std::string_view, std::int64_t>> entries) {
  std::erase_if(entries, [](const auto& entry) { return entry.first.empty(); });
  std::sort(entries.begin(), entries.end());
  sorted_ = std::move(entries);
  starts_ = {};
  for (const auto& [string, id] : sorted_) ++starts_[static_cast<unsigned char>(string[0]) + 1];
  for (std::size_t byte = 1; byte < starts_.size(); ++byte) starts_[byte] += starts_[byte - 1];
}

void PrefixSet::each_prefix(std::string_view input,
                            core::FunctionRef<void(std::size_t, std::int64_t)> visit) const {
  const auto byte_at = [](std::string_view string, std::size_t at) {
    return static_cast<unsigned char>(string[at]);
  };
  // These share their first `size` bytes with the input, and any that has no more comes first.
  const auto *first = sorted_.data() + starts_[byte_at(input, 0)],
             *last = sorted_.data() + starts_[byte_at(input, 0) + 1];
  for (std::size_t size = 1; first != last; ++size) {
    const auto* start = first;
    while (first != last && first->first.size() == size) ++first;
    if (first != start) visit(size, first[-1].second);
    if (size == input.size()) return;
    const unsigned char next = byte_at(input, size);
    first = std::partition_point(
        first, last, [&](const auto& entry) { return byte_at(entry.first, size) < next; });
    last = std::partition_point(
        first, last, [&](const auto& entry) { return byte_at(entry.first, size) == next; });
  }
}

ByteTokens::ByteTokens(const Vocabulary& vocabulary) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  for (std::size_t byte = 0; byte < ids_.size(); ++byte)
    ids_[byte] =
        vocabulary.find(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
}

bool ByteTokens::spell(std::string_view bytes, Ids& ids) const {
  const auto id_of = [this](unsigned char byte) { return ids_[byte]; };
  if (!std::all_of(bytes.begin(), bytes.end(), [&](char byte) { return id_of(byte).has_value(); }))
    return false;
  for (const char byte : bytes) ids.push_back(*id_of(byte));
  return true;
}

std::optional<char> ByteTokens::byte_of(std::string_view token) {
  unsigned char byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.back() == '>' &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::optional{static_cast<char>(byte)} : std::nullopt;
}
}  // namespace onednnl::text::inner
