// Whisper's special tokens, and the rules for its times.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
inner::WhisperTokens::WhisperTokens(const Origin& origin, Extent vocabulary) {
  const Config config{origin.path / "generation_config.json"};
  const auto id = [&](const Config& part, std::string_view key) {
    const s64 token = part.integer(key);
    if (token < 0 || token >= vocabulary) part.reject(key, "the id of a token");
    return token;
  };
  start = id(config, "decoder_start_token_id");
  end = id(config, "eos_token_id");
  no_timestamps = id(config, "no_timestamps_token_id");
  if (first_time() == vocabulary)
    config.reject("no_timestamps_token_id", "the id before those of the times");
  if (config.has("max_initial_timestamp_index"))
    latest_first_time =
        std::clamp<Extent>(config.integer("max_initial_timestamp_index"), 0, vocabulary);
  always_timestamps = config.flag("return_timestamps", false);
  for (const Config& language : config.members("lang_to_id")) {
    const std::string& name = language.name();
    languages[name.starts_with("<|") && name.ends_with("|>") ? name.substr(2, name.size() - 4)
                                                             : name] = id(language, "");
  }
  for (const Config& task : config.members("task_to_id")) tasks[task.name()] = id(task, "");
  if (config.has("language") || config.has("task")) {
    std::string language = config.text("language", ""), task = config.text("task", "transcribe");
    std::erase_if(language, [](char c) { return c == '<' || c == '|' || c == '>'; });
    if (!language.empty() && !languages.contains(language))
      config.reject("language", "a code from lang_to_id, such as en");
    if (!tasks.contains(task)) config.reject("task", "one from task_to_id");
    if (!language.empty()) usual_language = languages.at(language);
    usual_task = tasks.at(task);
  } else if (!languages.empty()) {
    const Config forced =
        (config.has("forced_decoder_ids") ? config : origin.config).at("forced_decoder_ids");
    if (forced.has("0/1")) usual_language = id(forced, "0/1");
    if (forced.has("1/1")) usual_task = id(forced, "1/1");
    if (forced.has("3") || forced.integer("2/1", no_timestamps) != no_timestamps)
      forced.reject("", "a language and a task");
  }
  options = text::inner::read_options(config, origin.config);
  if (options.beams > 1 || options.temperature > 0 || !options.stop_strings.empty())
    config.refuse("num_beams, do_sample and stop_strings are not supported for Whisper");
  config.expect(R"({"condition_on_prev_tokens": false})");
  // The first two serve the times of single words, and a prompt.
  config.ignore("alignment_heads prev_sot_token_id is_multilingual forced_decoder_ids");
  config.finish();
}

void inner::WhisperTokens::order_times(std::span<float> scores,
                                       std::span<const s64> written) const {
  const s64 first = first_time(), size = std::ssize(scores);
  const auto ban = [&](s64 from, s64 to) {
    std::fill(scores.begin() + std::min(from, size), scores.begin() + std::min(to, size),
              -std::numeric_limits<float>::infinity());
  };
  const auto is_time = [&](s64 token) { return token >= first; };
  ban(no_timestamps, first);
  const bool after_time = !written.empty() && is_time(written.back());
  const bool opens = after_time && (written.size() < 2 || is_time(written[written.size() - 2]));
  if (opens) ban(first, size);
  if (after_time && !opens) ban(0, end);
  if (const auto last = std::find_if(written.rbegin(), written.rend(), is_time);
      last != written.rend())
    ban(first, after_time && !opens ? *last : *last + 1);
  if (written.empty()) {
    ban(0, first);
    if (latest_first_time) ban(first + *latest_first_time + 1, size);
  }
  // A time comes next if all times together are more probable than any other token.
  const float top = scores[text::inner::best_token(scores)];
  if (std::ranges::find(scores.subspan(first), top) != scores.end()) return ban(0, first);
  double times = 0;
  for (const float score : scores.subspan(first)) times += std::exp(score - top);
  if (times > 1) ban(0, first);
}

Extent inner::WhisperTokens::cut(const Ids& written, Extent length,
                                 std::vector<Stretch>& stretches) const {
  const Extent first = first_time(), count = std::ssize(written);
  const auto is_time = [&](Extent i) { return written[i] >= first; };
  Extent start = 0;
  const auto add = [&](Extent stop) {
    stretches.push_back({std::max<Extent>(written[start] - first, 0),
                         written[stop - 1] - first,
                         {written.begin() + start, written.begin() + stop}});
    start = stop;
  };
  for (Extent i = 1; i < count; ++i)
    if (is_time(i - 1) && is_time(i)) add(i);
  if (start == 0) {
    const auto last =
        std::find_if(written.rbegin(), written.rend(), [&](s64 token) { return token >= first; });
    stretches.push_back(
        {0, last != written.rend() && *last > first ? *last - first : length, written});
    return length;
  }
  if (!is_time(count - 1) || is_time(count - 2))
    return stretches.back().end > 0 ? stretches.back().end : length;
  // A time by itself at the end says that nothing more is spoken.
  add(count);
  return length;
}
}  // namespace onednnl::models
