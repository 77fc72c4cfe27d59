#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "support/folder.hpp"
#include "support/published.hpp"

import onednnl.text;

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using onednnl::Result;
using onednnl::text::ChatFormat;
using onednnl::text::Message;
using onednnl::text::TextStream;
using onednnl::text::Tokenizer;
using Ids = std::vector<std::int64_t>;

constexpr const char* mini_lm = "sentence-transformers/all-MiniLM-L6-v2";
constexpr const char* gpt2 = "openai-community/gpt2";
constexpr const char* smol_lm = "HuggingFaceTB/SmolLM2-135M-Instruct";

const json& expected() {
  static const json data =
      json::parse(std::ifstream(fs::path(ONEDNNL_SOURCE_DIR) / "tests/data/tokenizer_ids.json"));
  return data;
}

template <class T>
T value(const Result<T>& result) {
  if (!result) FAIL(result.error().message);
  return *result;
}

template <class T>
std::string refusal(const Result<T>& result) {
  return result ? "accepted" : result.error().message;
}

Tokenizer published(const char* name) { return value(Tokenizer::read(checks::published(name))); }

Result<Tokenizer> from_text(std::string_view content) {
  return Tokenizer::read(checks::Folder{}.write("tiny.json", content));
}

Result<Tokenizer> patched(json base, const json& patch) {
  base.merge_patch(patch);
  return from_text(base.dump());
}

Result<Tokenizer> tiny_bpe(const char* patch = "{}") {
  return patched(json::parse(R"({
    "added_tokens": [{"id": 7, "content": "<end>", "special": true}, {"id": 8, "content": "Ġé"}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "merges": ["a a", "aa aa"],
              "vocab": {"a": 0, "aa": 1, "aaaa": 2, "Ġ": 3, "Ã": 4, "©": 5, "Ì": 6}}})"),
                 json::parse(patch));
}

}  // namespace

TEST_CASE("published tokenizers give the ids that transformers gives") {
  const char* name = GENERATE(mini_lm, gpt2, smol_lm);
  const Tokenizer tokenizer = published(name);
  const json& texts = expected().at("texts");
  REQUIRE(texts.size() == 200);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    CAPTURE(name, texts[i].dump());
    CHECK(value(tokenizer.encode(texts[i].get<std::string>())) ==
          expected().at(name).at(i).get<Ids>());
  }
}

TEST_CASE("each option of a tokenizer file works as in Hugging Face's tokenizers") {
  const json& probes = expected().at("probes");
  REQUIRE_FALSE(expected().at("variants").empty());
  for (const json& variant : expected().at("variants")) {
    const json& base = expected().at("bases").at(variant["base"].get<std::string>());
    const Tokenizer tokenizer = value(patched(base, variant["patch"]));
    for (std::size_t i = 0; i < probes.size(); ++i) {
      CAPTURE(variant["patch"].dump(), probes[i].dump());
      CHECK(value(tokenizer.encode(probes[i].get<std::string>())) ==
            variant["ids"].at(i).get<Ids>());
    }
  }
}

TEST_CASE("GPT-2's tokens decode to the text that they came from") {
  const Tokenizer tokenizer = published(gpt2);
  for (std::size_t i = 0; i < expected().at("texts").size(); ++i) {
    CHECK(value(tokenizer.decode(expected().at(gpt2).at(i).get<Ids>(), false)) ==
          expected()["texts"][i].get<std::string>());
  }
}

TEST_CASE("WordPiece frames a text on request, and neither truncates nor pads it") {
  const Tokenizer tokenizer =
      value(patched(expected().at("bases").at("word_piece"), json::parse(R"({
    "truncation": {"max_length": 2}, "padding": {"strategy": {"Fixed": 64}},
    "post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 2]}})")));
  const Ids bare = value(tokenizer.encode("it cafe", false));
  REQUIRE(bare.size() == 3);
  CHECK(value(tokenizer.encode("it cafe")) == Ids{1, bare[0], bare[1], bare[2], 2});
  CHECK(tokenizer.find("##e") == bare[2]);
  CHECK(value(tokenizer.decode(bare)) == "it cafe");
}

TEST_CASE("tokens are looked up by id and by spelling") {
  const Tokenizer tokenizer = value(tiny_bpe());
  CHECK(value(tokenizer.decode({3}, false)) == " ");
  CHECK(value(tokenizer.decode({4}, false)) == "\uFFFD");
  CHECK(value(tokenizer.decode({4, 7, 5})) == "é");
  CHECK(value(tokenizer.decode({7}, false)) == "<end>");
  CHECK(value(tokenizer.decode({8}, false)) == "Ġé");
  CHECK_THAT(refusal(tokenizer.decode({9})), ContainsSubstring("tiny.json: no token has the id 9"));
  CHECK_THAT(refusal(tokenizer.decode({-1})), ContainsSubstring("no token has the id -1"));
  CHECK(tokenizer.find("Ġ") == 3);
  CHECK(tokenizer.find("<end>") == 7);
  CHECK_FALSE(tokenizer.find("aaa"));
  CHECK(tokenizer.is_special(7));
  CHECK_FALSE(tokenizer.is_special(8));
  CHECK_FALSE(tokenizer.is_special(0));
}

// Quadratic work on any of these would run into the test's time limit.
TEST_CASE("a megabyte without a break is encoded") {
  constexpr std::size_t size = 1 << 20;
  const Tokenizer tokenizer = value(tiny_bpe(R"({"normalizer": {"type": "NFC"}})"));
  const auto repeats = [](const Ids& ids, std::size_t count, std::int64_t id) {
    return ids == Ids(count, id);
  };
  CHECK(repeats(value(tokenizer.encode(std::string(size, 'a'))), size / 4, 2));
  CHECK(repeats(value(tokenizer.encode(std::string(size, ' '))), size, 3));

  // Normalization has to reorder these two marks. Of their bytes the vocabulary has only the first.
  std::string marks;
  while (marks.size() < size) marks += "\u0301\u0316";
  CHECK(repeats(value(tokenizer.encode(marks)), size / 2, 6));

  const Tokenizer word_piece = value(from_text(expected().at("bases").at("word_piece").dump()));
  CHECK(repeats(value(word_piece.encode(std::string(size, 'a'))), 1, *word_piece.find("[UNK]")));
  CHECK(repeats(value(word_piece.encode(std::string(size, '-'))), size, *word_piece.find("-")));
}

TEST_CASE("text that is not UTF-8 is refused with the offset") {
  const char* input = GENERATE("caf\xE9 noir", "abc\xE4\xB8", "abc\x80", "abc\xC0\xAF",
                               "abc\xED\xA0\x80", "abc\xF4\x90\x80\x80");
  CHECK_THAT(refusal(value(tiny_bpe()).encode(input)),
             ContainsSubstring("not valid UTF-8") && ContainsSubstring("at offset 3"));
}

TEST_CASE("broken UTF-8 is repaired as Python's decoder does") {
  const Tokenizer tokenizer =
      value(tiny_bpe(R"({"model": {"vocab": {"ðŁĺ": 9, "Ģ": 10, "à": 11, "íł": 12}}})"));
  CHECK(value(tokenizer.decode({4, 5, 9, 3, 10, 10, 4})) == "é\uFFFD \uFFFD\uFFFD\uFFFD");
  // No character starts with E0 80 or with ED A0.
  CHECK(value(tokenizer.decode({11, 10, 0, 12})) == "\uFFFD\uFFFDa\uFFFD\uFFFD");
}

TEST_CASE("a stream holds a character back until it is whole") {
  TextStream stream{value(tiny_bpe())};
  CHECK(value(stream.push(0)) == "a");
  CHECK(value(stream.push(4)).empty());
  CHECK_THAT(refusal(stream.push(9)), ContainsSubstring("no token has the id 9"));
  CHECK(value(stream.push(5)) == "é");
  CHECK(value(stream.push(4)).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

TEST_CASE("a caller gives the chat format where the model has none") {
  const Tokenizer tokenizer = value(tiny_bpe());
  CHECK_THAT(refusal(ChatFormat::of(tokenizer)), ContainsSubstring("has no chat template"));
  const ChatFormat own{[](const std::vector<Message>& messages) {
    std::string prompt;
    for (const Message& message : messages) prompt += message.role + ": " + message.content + "\n";
    return prompt;
  }};
  CHECK(value(own.prompt({{"judge", "Why?"}, {"user", "So."}})) == "judge: Why?\nuser: So.\n");

  const auto prompt = [&](const char* name, const std::vector<Message>& messages) {
    return value(ChatFormat::named(name, tokenizer)).prompt(messages);
  };
  CHECK_THAT(refusal(prompt("chatml", {})), ContainsSubstring("no messages"));
  CHECK_THAT(refusal(prompt("chatml", {{"judge", "Why?"}})), ContainsSubstring(R"(role "judge")"));
  CHECK_THAT(refusal(prompt("chatml", {{"user", "\xFF"}})), ContainsSubstring("not valid UTF-8"));
  CHECK_THAT(refusal(prompt("llama3", {{"user", "Hi"}})), ContainsSubstring("needs bos_token"));
  CHECK_THAT(refusal(ChatFormat::named("novel", tokenizer)),
             ContainsSubstring(R"("novel" is none of chatml)"));
}

TEST_CASE("other kinds of tokenizer and broken ones are refused by name") {
  const auto check = [](const char* patch, const char* cause) {
    CHECK_THAT(refusal(tiny_bpe(patch)),
               ContainsSubstring("tiny.json: ") && ContainsSubstring(cause));
  };
  check(R"({"model": {"type": "WordLevel"}})", "the model WordLevel is not supported");
  check(R"({"model": {"type": null, "merges": null, "vocab": []}})", "the vocabulary is empty");
  check(R"({"model": {"byte_fallback": "yes"}})", "byte_fallback");
  check(R"({"model": {"dropout": 0.1}})", "dropout");
  check(R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix");
  check(R"({"normalizer": {"type": "Nmt"}})", "the normalizer Nmt");
  check(R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}})", "damaged");
  check(R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "the pre-tokenizer UnicodeScripts");
  check(R"({"post_processor": {"type": "Novel"}})", "the post-processor Novel");
  check(R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "exactly once");
  check(R"({"post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["b", 9]}})",
        "the post-processor adds the id 9, which no token has");
  check(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "["}, "behavior": "Removed"}})",
        "the pattern [ is not valid");
  check(R"({"decoder": {"type": "CTC"}})", "the decoder CTC");
  check(R"({"model": {"novel": 1}, "pre_tokenizer": {"newer": true}})",
        "not supported: model/novel (1), pre_tokenizer/newer (true)");
  check(
      R"({"post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A", "type_id": 1}}]}})",
      "type_id is 1");
  check(R"({"model": null})", "it has no model");
  check(R"({"model": {"vocab": null}})", "model/vocab is missing");
  check(R"({"model": {"merges": ["a b"]}})", R"("b" in merges is not in the vocabulary)");
  check(R"({"model": {"merges": ["aa"]}})", "not two tokens");
  check(R"({"model": {"vocab": {"b": -1}}})", R"(the id -1 of "b")");
  check(R"({"model": {"vocab": {"b": 1.5}}})", "the id 1.5 is not a whole number");
  check(R"({"model": {"ignore_merges": "no"}})", R"(ignore_merges is "no")");
  check(R"({"model": {"type": "WordPiece"}})", R"("[UNK]" in unk_token)");
}

TEST_CASE("a file that holds no tokenizer is named") {
  CHECK_THAT(refusal(from_text("{\"model\": ")), ContainsSubstring("tiny.json: not valid JSON"));
  CHECK_THAT(refusal(Tokenizer::read("absent.json")),
             ContainsSubstring("absent.json: cannot open"));
  const checks::Folder folder;
  CHECK_THAT(refusal(Tokenizer::read(folder.write("OTHER.JSON", "{}"))),
             ContainsSubstring("OTHER.JSON: not a tokenizer.json file"));
  CHECK_THAT(refusal(Tokenizer::read(folder.path())),
             ContainsSubstring("tokenizer.json: cannot open"));
  fs::create_directory(folder / "tokenizer.json");
  CHECK_THAT(refusal(Tokenizer::read(folder.path())), ContainsSubstring("is a directory"));
}
