// From a model's logits to its next token.
module;
#include <queue>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
constexpr float banned = -std::numeric_limits<float>::infinity();
using Scored = std::pair<float, s64>;

bool is_better(const Scored& a, const Scored& b) {
  return a.first > b.first || (a.first == b.first && a.second < b.second);
}

/// The score of the token in place `count`, or `least` if that is higher.
float score_in_place(std::span<const float> scores, Extent count, float least) {
  std::priority_queue<float, std::vector<float>, std::greater<>> best;
  for (const float score : scores) {
    if (score <= least) continue;
    best.push(score);
    if (std::ssize(best) > count) best.pop();
    if (std::ssize(best) == count) least = best.top();
  }
  return least;
}
}  // namespace

s64 best_token(std::span<const float> scores) {
  // The compiler would not use vectors for a maximum by itself.
  using Four = float __attribute__((vector_size(16)));
  constexpr std::size_t run = 64;
  float top = banned;
  std::size_t place = 0;
  Four faults = {};
  for (std::size_t start = 0; start < scores.size(); start += run) {
    Four all[run / 4];
    if (start + run > scores.size()) std::fill(std::begin(all), std::end(all), Four{} + banned);
    std::memcpy(all, &scores[start],
                start + run <= scores.size() ? sizeof all : (scores.size() - start) * 4);
    Four high = all[0], sum = {};
#pragma GCC unroll 16
    for (const Four four : all) high = four > high ? four : high, sum += four;
    faults = sum <= std::numeric_limits<float>::max() ? faults : Four{} + 1;
    if (const float own = std::max({high[0], high[1], high[2], high[3]}); own > top)
      top = own, place = start;
  }
  const auto is_faulty = [](float score) { return !(score <= std::numeric_limits<float>::max()); };
  core::check(faults[0] + faults[1] + faults[2] + faults[3] == 0 ||
                  std::none_of(scores.begin(), scores.end(), is_faulty),
              Errc::not_finite, "the model's logits hold a NaN or an infinity");
  core::check(top > banned, Errc::invalid_arguments, "the options ban every token");
  while (scores[place] != top) ++place;
  return static_cast<s64>(place);
}

void constrain(std::span<float> scores, const GenerationOptions& options, const Ids& text,
               Extent written) {
  const auto has = [&](s64 id) { return id >= 0 && id < std::ssize(scores); };
  if (const auto penalty = static_cast<float>(options.repetition_penalty); penalty != 1) {
    std::vector<bool> done(scores.size());
    for (const s64 id : text) {
      if (!has(id) || done[id]) continue;
      scores[id] = scores[id] < 0 ? scores[id] * penalty : scores[id] / penalty;
      done[id] = true;
    }
  }
  const auto ban = [&](std::span<const s64> ids) {
    for (const s64 id : ids)
      if (has(id)) scores[id] = banned;
  };
  ban(options.suppress_tokens);
  if (written == 0) ban(options.begin_suppress_tokens);
  if (options.min_new_tokens ? written < *options.min_new_tokens
                             : std::ssize(text) < options.min_length.value_or(0))
    ban(options.stop_tokens);
  // Bans the last token of a phrase if the text ends in the others.
  const auto ban_phrase = [&](std::span<const s64> phrase) {
    if (!phrase.empty() && phrase.size() <= text.size() &&
        std::equal(phrase.begin(), phrase.end() - 1, text.end() - (std::ssize(phrase) - 1)))
      ban(phrase.last(1));
  };
  for (const Ids& word : options.bad_words) ban_phrase(word);
  const Extent size = options.no_repeat_ngram_size;
  for (Extent first = 0; size > 0 && size <= std::ssize(text) - first; ++first)
    ban_phrase(std::span{text}.subspan(first, size));
}

s64 draw_token(std::span<const float> scores, const GenerationOptions& options, double uniform) {
  const s64 best = best_token(scores);
  if (options.temperature == 0) return best;
  // A million tokens below this have together less than a ten-millionth of the best one's chance.
  const double top = scores[best], reach = std::min(30.0, -std::log(options.min_p));
  auto least = static_cast<float>(
      std::max<double>(top - 30 * options.temperature, std::numeric_limits<float>::lowest()));
  if (options.top_k > 0) least = score_in_place(scores, options.top_k, least);
  std::vector<Scored> kept;
  double total = 0;
  for (s64 id = 0; id < std::ssize(scores); ++id) {
    if (scores[id] < least) continue;
    const float weight =
        std::exp(static_cast<float>(std::max((scores[id] - top) / options.temperature, -100.0)));
    total += weight;
    if ((top - scores[id]) / options.temperature <= reach) kept.emplace_back(weight, id);
  }
  // The best few nearly always suffice, and sorting a whole vocabulary takes as long as a token.
  double sum = 0;
  Extent count = 0, sorted = 0;
  while (count < std::ssize(kept) && (count == 0 || sum < options.top_p * total)) {
    if (options.top_p < 1 && count == sorted) {
      sorted = std::min(std::ssize(kept), 8 * sorted + 64);
      std::partial_sort(kept.begin() + count, kept.begin() + sorted, kept.end(), is_better);
    }
    sum += kept[count++].first;
  }
  double left = uniform * sum;
  for (Extent i = 0; i + 1 < count; ++i) {
    left -= kept[i].first;
    if (left < 0) return kept[i].second;
  }
  return kept[count - 1].second;
}
}  // namespace onednnl::text::inner
