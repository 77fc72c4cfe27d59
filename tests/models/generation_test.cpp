// The generator, with a model of the test's own whose tokens can be worked out by hand.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "support/published.hpp"
//
#include "models/common.hpp"
#include "support/checks.hpp"

namespace {
using namespace checks;
using text::FinishReason;
using Tokens = std::vector<s64>;

/// The logits are the row of `table` for the last token.
struct Bigram {
  Tensor<f32, 2> table;
  Extent most = 4096;

  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, models::Cache<>& /*cache*/,
                            const nn::Positions& /*positions*/) const {
    return nn::Embedding<f32>{table}(select<1>(ids, -1));
  }
  models::Cache<> make_cache() const { return {}; }
  Extent context_length() const { return most; }
};

/// After each of 10 tokens comes the next.
text::Generator counter(Extent context = 4096, Extent batch = 16) {
  const auto all = arange<s64>(10);
  const auto next = where(all == 9, all * 0, all + 1);
  const Bigram model{cast<f32>(unsqueeze<1>(next) == unsqueeze<0>(all)), context};
  return ok(text::Generator::create(model, std::nullopt, {.max_batch = batch}));
}

/// The share of each token among 2,000 that are drawn with these odds.
std::vector<double> shares(std::initializer_list<float> odds, text::GenerationOptions options) {
  const Bigram model{tile(log(make<f32, 2>(odds, {1, 4})), {4, 1})};
  options.seed = 1, options.max_new_tokens = 2000;
  std::vector<double> all(4);
  auto generator = ok(text::Generator::create(model));
  for (const s64 token : ok(generator.generate({.tokens = {0}, .options = options})).tokens)
    all[token] += 1.0 / 2000;
  return all;
}
}  // namespace

TEST_CASE("sampling follows the temperature and the nucleus") {
  // At temperature 2 the odds are 1 : 3 : 0.1 : 2, and the best two reach 0.8.
  const auto drawn = shares({1, 9, 0.01F, 4}, {.temperature = 2, .top_p = 0.8});
  check_near(drawn, {0, 0.6, 0, 0.4}, 0.025);
  CHECK(drawn[0] + drawn[2] == 0);
}

TEST_CASE("sampling follows top_k and min_p, and top_p counts what top_k has left") {
  const auto drawn = [](text::GenerationOptions options) {
    options.temperature = 1;
    std::vector<bool> seen;
    for (const double share : shares({2, 4, 1, 3}, options)) seen.push_back(share > 0);
    return seen;
  };
  CHECK(drawn({}) == std::vector{true, true, true, true});
  CHECK(drawn({.top_k = 3}) == std::vector{true, true, false, true});
  CHECK(drawn({.min_p = 0.6}) == std::vector{false, true, false, true});
  // 4 is less than half of 10, and more than half of 7.
  CHECK(drawn({.top_k = 2, .top_p = 0.5}) == std::vector{false, true, false, false});
}

TEST_CASE("sequences join and leave a running batch, and wait where it is full") {
  auto model = counter(4096, 2);
  model.options.stop_tokens = {9};
  CHECK(ok(model.generate({.tokens = {7}, .options = {{.max_new_tokens = 5}}})).tokens ==
        Tokens{8, 9});
  const Extent first = ok(model.start({.tokens = {0}}));
  CHECK(ok(model.step()).empty());
  const Extent second = ok(model.start({.tokens = {3, 6}})),
               third = ok(model.start({.tokens = {7}})), fourth = ok(model.start({.tokens = {1}}));
  model.cancel(fourth);
  std::vector<Extent> order;
  std::vector<Tokens> texts;
  while (model.pending() > 0)
    for (const text::Completion& done : ok(model.step())) {
      CHECK(done.finish_reason ==
            (done.id == fourth ? FinishReason::cancelled : FinishReason::stop_token));
      order.push_back(done.id), texts.push_back(done.tokens);
    }
  CHECK(order == std::vector{fourth, second, third, first});
  CHECK(texts == std::vector<Tokens>{{}, {7, 8, 9}, {8, 9}, {1, 2, 3, 4, 5, 6, 7, 8, 9}});
}

TEST_CASE("a full context keeps the text so far, and a bad request spoils no other") {
  auto model = counter(5);
  const text::Completion full = ok(model.generate({.tokens = {0, 1}}));
  CHECK(full.tokens == Tokens{2, 3, 4});
  CHECK(full.finish_reason == FinishReason::context_full);
  CHECK(full.error.value_or(Error{}).message.find("context") != std::string::npos);
  check_error(model.generate({.tokens = Tokens(6)}), Errc::out_of_range, {"context", "5"});
  CHECK_FALSE(model.generate({.prompt = "no tokenizer"}));

  model.options.max_new_tokens = 2;
  const auto all = ok(model.generate_all({{.tokens = {4}}, {.tokens = {10}}, {.tokens = {6}}}));
  CHECK(all[0].tokens == Tokens{5, 6});
  CHECK(all[1].finish_reason == FinishReason::failed);
  CHECK(all[2].tokens == Tokens{7, 8});
}

TEST_CASE("a stop string and a callback end a text, and the pieces add up to it") {
  auto model = ok(models::read_generator(published("openai-community/gpt2")));
  model.options.max_new_tokens = 16;
  const std::string prompt = "1, 2, 3, 4, 5,";
  std::string streamed;
  text::Request request{.prompt = prompt, .on_text = [&](std::string_view piece) {
                          streamed += piece;
                          return true;
                        }};
  model.options.stop_strings = {"7, 7", "8, 9"};
  const text::Completion stopped = ok(model.generate(request));
  CHECK(stopped.text == " 6, 7, ");
  CHECK(streamed == stopped.text);
  CHECK(stopped.finish_reason == FinishReason::stop_string);

  request.on_text = [](std::string_view piece) { return piece != ","; };
  const text::Completion cancelled = ok(model.generate(request));
  CHECK(cancelled.text == " 6,");
  CHECK(cancelled.finish_reason == FinishReason::cancelled);
}

TEST_CASE("a quantized model gives a sequence the same tokens in any batch") {
  auto model = ok(models::read_generator(published("HuggingFaceTB/SmolLM2-135M-Instruct"),
                                         {.precision = Precision::int4}));
  std::vector<text::Request> requests;
  requests.reserve(9);
  for (std::uint64_t i = 0; i < 9; ++i)
    requests.push_back({.prompt = "Once upon a time" + std::string(3 * i, '!'),
                        .options = {{.temperature = 1, .seed = i, .max_new_tokens = 4 + i}}});
  const auto together = ok(model.generate_all(requests));
  for (const std::size_t i : {0, 4, 8}) {
    model.trim_cache();
    CHECK(ok(model.generate(requests[i])).tokens == together[i].tokens);
  }
}
