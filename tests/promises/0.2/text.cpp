// onednnl.text, with a model of one's own.
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "../0.1/expect.hpp"
import onednnl.text;
using namespace onednnl;

namespace {
using Ids = std::vector<s64>;

/// Of five tokens, each is followed by the next.
struct Counter {
  using Cache = std::vector<nn::KeyValueCache<f32>>;

  Cache make_cache() const { return {}; }
  Extent context_length() const { return 8; }
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache& /*cache*/,
                            const nn::Positions& /*positions*/) const {
    return -10 * abs(cast<f32>(arange<s64>(5) - slice<1>(ids, -1, ids.shape()[1]) - 1));
  }
};
static_assert(text::causal_lm<Counter> && !text::causal_lm<nn::Linear<f32>>);

text::Tokenizer tokenizer_in(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::ofstream{folder / "tokenizer.json"} << R"({
    "added_tokens": [{"id": 4, "content": "[END]", "special": true}],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "model": {"type": "WordPiece", "vocab": {"[UNK]": 0, "one": 1, "two": 2, "##s": 3, "[END]": 4}}})";
  return ok(text::Tokenizer::read(folder));
}
}  // namespace

int main(int argc, char** argv) {
  expect(argc == 2, "usage: text SCRATCH_FOLDER");
  const text::Tokenizer tokenizer = tokenizer_in(argv[1]);
  expect(ok(tokenizer.encode("twos six [END]")) == Ids{2, 3, 0, 4});
  expect(ok(tokenizer.decode({1, 2, 3, 4})) == "one twos");
  expect(tokenizer.find("##s") == 3 && tokenizer.is_special(4) && !tokenizer.chat_template());
  text::TextStream stream{tokenizer};
  expect(ok(stream.push(2)) == "two" && ok(stream.push(3)) == "s" && stream.finish().empty());

  const std::vector<text::Message> messages{{"user", "one"}};
  expect(!text::ChatFormat::of(tokenizer), "a format was guessed");
  expect(ok(ok(text::ChatFormat::named("chatml", tokenizer)).prompt(messages)) ==
         "<|im_start|>user\none<|im_end|>\n<|im_start|>assistant\n");

  text::Generator generator =
      ok(text::Generator::create(Counter{}, tokenizer, text::ServingOptions{.max_batch = 2}));
  generator.options = text::GenerationOptions{.stop_tokens = {4}};
  generator.chat_format.emplace([](const auto& all) { return all.back().content; });
  const text::Completion answer = ok(generator.generate(text::Request{.messages = messages}));
  expect(answer.tokens == Ids{2, 3, 4} && answer.finish_reason == text::FinishReason::stop_token);
  expect(answer.text.ends_with("twos") && answer.prompt_tokens == 1);
  is(ok(generator.logits({1})), {-20, -10, 0, -10, -20});

  const text::GenerationOptions search{
      .max_new_tokens = 2, .beams = 2, .early_stopping = text::EarlyStopping::when_certain};
  const auto all =
      ok(generator.generate_all({{.tokens = {0}, .options = search}, {.tokens = {3}}}));
  expect(all.at(0).tokens == Ids{1, 2} && all.at(1).tokens == Ids{4});

  generator.cancel(ok(generator.start({.prompt = "one"})));
  expect(ok(generator.step()).at(0).finish_reason == text::FinishReason::cancelled &&
         generator.pending() == 0);
}
