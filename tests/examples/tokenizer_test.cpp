#include "text/tokenizer.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <format>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "support/published.hpp"
#include "text/settings.hpp"
#include "text/unicode.hpp"

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using text::Tokenizer;
using Ids = std::vector<std::int64_t>;

constexpr const char* mini_lm = "sentence-transformers/all-MiniLM-L6-v2";
constexpr const char* gpt2 = "openai-community/gpt2";
constexpr const char* smol_lm = "HuggingFaceTB/SmolLM2-135M-Instruct";

const json& expected() {
  static const json data =
      json::parse(std::ifstream(fs::path(ONEDNNL_SOURCE_DIR) / "tests/data/tokenizer_ids.json"));
  return data;
}

Tokenizer published(const char* name) {
  return Tokenizer::read(text::Settings::read(checks::published(name)));
}

Tokenizer from_text(std::string_view content) {
  struct File {
    fs::path path;
    ~File() { fs::remove(path); }
  };
  const File file{fs::temp_directory_path() / std::format("{}-tiny.json", std::random_device()())};
  std::ofstream(file.path, std::ios::binary) << content;
  return Tokenizer::read(file.path);
}

Tokenizer patched(json base, const json& patch) {
  base.merge_patch(patch);
  return from_text(base.dump());
}

Tokenizer tiny_bpe(const char* patch = "{}") {
  return patched(json::parse(R"({
    "added_tokens": [{"id": 7, "content": "<end>", "special": true}, {"id": 8, "content": "Ġé"}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "merges": ["a a", "aa aa"],
              "vocab": {"a": 0, "aa": 1, "aaaa": 2, "Ġ": 3, "Ã": 4, "©": 5, "Ì": 6}}})"),
                 json::parse(patch));
}

std::string decode_all(const Tokenizer& tokenizer, const Ids& ids) {
  std::string out;
  for (const std::int64_t id : ids) out += tokenizer.decode(id);
  return out;
}

}  // namespace

TEST_CASE("published tokenizers give the ids that transformers gives") {
  const char* name = GENERATE(mini_lm, gpt2, smol_lm);
  const Tokenizer tokenizer = published(name);
  const json& texts = expected().at("texts");
  REQUIRE(texts.size() == 200);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    CAPTURE(name, texts[i].dump());
    CHECK(tokenizer.encode(texts[i].get<std::string>()) == expected().at(name).at(i).get<Ids>());
  }
}

TEST_CASE("each option of a tokenizer file works as in Hugging Face's tokenizers") {
  const json& probes = expected().at("probes");
  REQUIRE_FALSE(expected().at("variants").empty());
  for (const json& variant : expected().at("variants")) {
    const json& base = expected().at("bases").at(variant["base"].get<std::string>());
    const Tokenizer tokenizer = patched(base, variant["patch"]);
    for (std::size_t i = 0; i < probes.size(); ++i) {
      CAPTURE(variant["patch"].dump(), probes[i].dump());
      CHECK(tokenizer.encode(probes[i].get<std::string>()) == variant["ids"].at(i).get<Ids>());
    }
  }
}

TEST_CASE("GPT-2's tokens decode to the text that they came from") {
  const Tokenizer tokenizer = published(gpt2);
  for (std::size_t i = 0; i < expected().at("texts").size(); ++i) {
    CHECK(decode_all(tokenizer, expected().at(gpt2).at(i)) ==
          expected()["texts"][i].get<std::string>());
  }
}

TEST_CASE("WordPiece frames a text on request, and neither truncates nor pads it") {
  const Tokenizer tokenizer = patched(expected().at("bases").at("word_piece"), json::parse(R"({
    "truncation": {"max_length": 2}, "padding": {"strategy": {"Fixed": 64}},
    "post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 2]}})"));
  const Ids bare = tokenizer.encode("it cafe", false);
  REQUIRE(bare.size() == 3);
  CHECK(tokenizer.encode("it cafe") == Ids{1, bare[0], bare[1], bare[2], 2});
  CHECK(tokenizer.find("##e") == bare[2]);
  CHECK(decode_all(tokenizer, bare) == " it cafe");
}

TEST_CASE("tokens are looked up by id and by spelling") {
  const Tokenizer tokenizer = tiny_bpe();
  CHECK(tokenizer.decode(3) == " ");
  CHECK(tokenizer.decode(4) == "\xC3");
  CHECK(tokenizer.decode(7) == "<end>");
  CHECK(tokenizer.decode(8) == "Ġé");
  CHECK_THROWS_WITH(tokenizer.decode(9), ContainsSubstring("tiny.json: no token has the id 9"));
  CHECK_THROWS_WITH(tokenizer.decode(-1), ContainsSubstring("no token has the id -1"));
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
  const Tokenizer tokenizer = tiny_bpe(R"({"normalizer": {"type": "NFC"}})");
  const auto repeats = [](const Ids& ids, std::size_t count, std::int64_t id) {
    return ids == Ids(count, id);
  };
  CHECK(repeats(tokenizer.encode(std::string(size, 'a')), size / 4, 2));
  CHECK(repeats(tokenizer.encode(std::string(size, ' ')), size, 3));

  // Normalization has to reorder these two marks. Of their bytes the vocabulary has only the first.
  std::string marks;
  while (marks.size() < size) marks += "\u0301\u0316";
  CHECK(repeats(tokenizer.encode(marks), size / 2, 6));

  const Tokenizer word_piece = from_text(expected().at("bases").at("word_piece").dump());
  CHECK(repeats(word_piece.encode(std::string(size, 'a')), 1, *word_piece.find("[UNK]")));
  CHECK(repeats(word_piece.encode(std::string(size, '-')), size, *word_piece.find("-")));
}

TEST_CASE("text that is not UTF-8 is refused with the offset") {
  const char* input = GENERATE("caf\xE9 noir", "abc\xE4\xB8", "abc\x80", "abc\xC0\xAF",
                               "abc\xED\xA0\x80", "abc\xF4\x90\x80\x80");
  CHECK_THROWS_WITH(tiny_bpe().encode(input),
                    ContainsSubstring("not valid UTF-8") && ContainsSubstring("at offset 3"));
}

TEST_CASE("broken UTF-8 is repaired as Python's decoder does") {
  CHECK(text::repaired_utf8("é\xF0\x9F\x98 \x80\x80\xC3") == "é\uFFFD \uFFFD\uFFFD\uFFFD");
}

TEST_CASE("other kinds of tokenizer and broken ones are refused by name") {
  const auto check = [](const char* patch, const char* cause) {
    CHECK_THROWS_WITH(tiny_bpe(patch),
                      ContainsSubstring("tiny.json: ") && ContainsSubstring(cause));
  };
  check(R"({"model": {"type": "Unigram"}})", "the model Unigram is not supported");
  check(R"({"model": {"type": null, "merges": null, "vocab": []}})", "the model Unigram");
  check(R"({"model": {"byte_fallback": true}})", "byte_fallback");
  check(R"({"model": {"dropout": 0.1}})", "dropout");
  check(R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix");
  check(R"({"normalizer": {"type": "Precompiled"}})", "the normalizer Precompiled");
  check(R"({"pre_tokenizer": {"type": "Metaspace"}})", "the pre-tokenizer Metaspace");
  check(R"({"pre_tokenizer": null})", "BPE without ByteLevel");
  check(R"({"post_processor": {"type": "Novel"}})", "the post-processor Novel");
  check(R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "exactly once");
  check(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "["}, "behavior": "Removed"}})",
        "the pattern [ is not valid");
  check(R"({"decoder": {"type": "Metaspace"}})", "the decoder Metaspace");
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
  CHECK_THROWS_WITH(from_text(R"({"model": )"), ContainsSubstring("tiny.json: not valid JSON"));
  CHECK_THROWS_WITH(Tokenizer::read("absent.json"), ContainsSubstring("absent.json: cannot open"));
  CHECK_THROWS_WITH(Tokenizer::read(ONEDNNL_SOURCE_DIR), ContainsSubstring("is a directory"));
}
