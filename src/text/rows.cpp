// The rows of a cache, and the starts of texts that they share.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
/// A cache grows by whole steps of so many tokens, for each capacity takes plans of its own.
constexpr Extent capacity_step = 256;

/// The last token is always read anew, for its logits.
Extent shared_start(const Ids& held, const Ids& text) {
  return std::mismatch(held.begin(), held.end(), text.begin(), text.end() - 1).first - held.begin();
}
}  // namespace

Extent CacheRows::taken() const {
  return std::count_if(rows_.begin(), rows_.end(), [](const Row& row) { return row.is_taken; });
}

void CacheRows::reserve(Extent rows, Extent length) {
  length = std::min(length, context_);
  if (rows <= std::ssize(rows_) && length <= capacity_) return;
  const Extent capacity =
      length <= capacity_
          ? capacity_
          : std::min(context_,
                     core::round_up(std::max(length, capacity_ + capacity_ / 4), capacity_step));
  Extent longest = 0;
  for (const Row& row : rows_) longest = std::max(longest, std::ssize(row.tokens));
  rows = std::max(rows, std::ssize(rows_));
  stepper_->resize(rows, capacity, longest);
  rows_.resize(rows);
  capacity_ = capacity;
}

Extent CacheRows::take(const Ids& text) {
  reserve(taken() + 1, std::ssize(text));
  // The row that loses least is spent.
  const auto loss = [&](const Row& row) {
    return row.is_taken ? core::max_elements
                        : std::ssize(row.tokens) - 2 * shared_start(row.tokens, text);
  };
  const Extent row =
      std::min_element(rows_.begin(), rows_.end(),
                       [&](const Row& a, const Row& b) { return loss(a) < loss(b); }) -
      rows_.begin();
  catch_up(row, text);
  rows_[row].is_taken = true;
  return row;
}

void CacheRows::catch_up(Extent row, const Ids& text) {
  Ids& held = rows_[row].tokens;
  held.resize(shared_start(held, text));
  Extent source = row, longest = std::ssize(held);
  for (Extent other = 0; other < std::ssize(rows_); ++other)
    if (const Extent count = shared_start(rows_[other].tokens, text); count > longest)
      source = other, longest = count;
  if (source == row) return;
  stepper_->copy_tokens(source, row, std::ssize(held), longest);
  held.assign(text.begin(), text.begin() + longest);
}

void CacheRows::trim_cache(Extent length) {
  for (Row& row : rows_)
    if (!row.is_taken) row.tokens.resize(std::clamp<Extent>(length, 0, std::ssize(row.tokens)));
}

void CacheRows::read(const Ids& rows, std::span<const Ids* const> texts, Extent count,
                     UseLogits use) {
  Ids ids, starts;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Extent start = starts.emplace_back(std::ssize(rows_[rows[i]].tokens));
    ids.insert(ids.end(), texts[i]->begin() + start, texts[i]->begin() + start + count);
    reserve(0, start + count);
  }
  stepper_->run(ids, starts, rows, [&](std::span<float> logits) {
    for (Extent i = 0; i < std::ssize(rows); ++i) {
      Ids& held = rows_[rows[i]].tokens;
      held.insert(held.end(), ids.begin() + i * count, ids.begin() + (i + 1) * count);
    }
    use(logits);
  });
}
}  // namespace onednnl::text::inner
