// Beam search.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
struct Continuation {
  double score;
  std::size_t beam;
  s64 token;
};

/// Turns logits into the logarithms of probabilities.
void normalise(std::span<float> scores) {
  const float top = scores[best_token(scores)];
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - top);
  const float shift = top + static_cast<float>(std::log(sum));
  for (float& score : scores) score -= shift;
}

/// Keeps the best `count` in their order. Of equal ones the earlier comes first.
template <class T>
void offer(std::vector<T>& best, T candidate, Extent count) {
  const auto place = std::find_if(best.begin(), best.end(),
                                  [&](const T& other) { return other.score < candidate.score; });
  best.insert(place, std::move(candidate));
  if (std::ssize(best) > count) best.pop_back();
}
}  // namespace

bool BeamSearch::advance(std::span<float> logits, const GenerationOptions& options) {
  const std::size_t width = logits.size() / beams_.size();
  const Extent length = std::ssize(beams_[0].tokens) + 1, count = options.beams;
  // Enough of them go on, even if each beam's best tokens are all stop tokens.
  const Extent wanted = std::max<Extent>(2, 1 + std::ssize(options.stop_tokens)) * count;
  std::vector<Continuation> best;
  for (std::size_t beam = 0; beam < beams_.size(); ++beam) {
    const std::span<float> scores = logits.subspan(beam * width, width);
    normalise(scores);
    constrain(scores, options, beams_[beam].tokens, length - 1 - prompt_);
    for (s64 token = 0; token < std::ssize(scores); ++token)
      if (const double score = beams_[beam].score + scores[token];
          std::isfinite(score) && (std::ssize(best) < wanted || score > best.back().score))
        offer(best, {score, beam, token}, wanted);
  }
  core::check(!best.empty(), Errc::invalid_arguments, "the options ban every token");
  const auto penalised = [&](double score, Extent total) {
    return score / std::pow(total - prompt_, options.length_penalty);
  };
  std::vector<Beam> next;
  for (Extent rank = 0; const auto& [score, beam, token] : best) {
    const bool ends = length >= limit_ || std::ranges::count(options.stop_tokens, token) > 0,
               is_leading = rank++ < count;
    if (ends ? !is_leading : std::ssize(next) == count) continue;
    Beam longer{beams_[beam].tokens, ends ? penalised(score, length) : score, beam};
    longer.tokens.push_back(token);
    offer(ends ? ended_ : next, std::move(longer), count);
  }
  if (next.empty()) return false;
  beams_ = std::move(next);
  if (std::ssize(ended_) < count) return true;
  const bool may_grow =
      options.early_stopping == EarlyStopping::when_certain && options.length_penalty > 0;
  return options.early_stopping != EarlyStopping::when_enough &&
         penalised(beams_[0].score, may_grow ? limit_ : length) > ended_.back().score;
}

Ids BeamSearch::best() const {
  const Ids& tokens = (ended_.empty() ? beams_ : ended_)[0].tokens;
  return {tokens.begin() + prompt_, tokens.end()};
}
}  // namespace onednnl::text::inner
