#include "tokenizer.hpp"

#include <cstddef>
#include <format>
#include <stdexcept>

#include "byte_level.hpp"
#include "pipeline.hpp"
#include "unicode.hpp"

namespace text {
namespace {

/// Takes `piece` through the pre-tokenizers from number `step` on, and then through the model.
void encode_piece(const Pipeline& pipeline, std::size_t step, std::string_view piece, Ids& ids) {
  if (step < pipeline.pre_tokenizers.size()) {
    pipeline.pre_tokenizers[step](
        piece, [&](std::string_view part) { encode_piece(pipeline, step + 1, part, ids); });
  } else {
    std::visit([&](const auto& model) { model.encode(piece, pipeline.vocabulary, ids); },
               pipeline.model);
  }
}

}  // namespace

std::string Pipeline::normalize(std::string_view input) const {
  std::string out(input);
  for (const Normalizer& normalizer : normalizers) out = normalizer(out);
  return out;
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view input, bool add_special_tokens) const {
  check_utf8(input);
  const Pipeline& pipeline = *pipeline_;
  Ids ids;
  if (add_special_tokens) ids = pipeline.prefix;
  pipeline.raw_tokens.extract(input, ids, [&](std::string_view raw) {
    pipeline.normalized_tokens.extract(pipeline.normalize(raw), ids, [&](std::string_view piece) {
      encode_piece(pipeline, 0, piece, ids);
    });
  });
  if (add_special_tokens) ids.insert(ids.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  return ids;
}

void Tokenizer::truncate(std::vector<std::int64_t>& ids, std::int64_t limit) const {
  const std::int64_t excess = std::ssize(ids) - limit;
  if (excess <= 0) return;
  const auto first = ids.begin() + std::ssize(pipeline_->prefix);
  const auto last = ids.end() - std::ssize(pipeline_->suffix);
  if (last - first <= excess) {
    throw std::runtime_error(std::format("a limit of {} tokens leaves no room for a text", limit));
  }
  const auto cut = pipeline_->truncates_left ? first : last - excess;
  ids.erase(cut, cut + excess);
}

std::string Tokenizer::decode(std::int64_t id) const {
  const std::string* added = pipeline_->added.token(id);
  const std::string* token = added != nullptr ? added : pipeline_->vocabulary.token(id);
  if (token == nullptr) {
    throw std::runtime_error(std::format("{}: no token has the id {}", pipeline_->file, id));
  }
  if (const auto* model = std::get_if<WordPiece>(&pipeline_->model)) return model->decode(*token);
  return added != nullptr ? *added : from_byte_alphabet(*token);
}

std::optional<std::int64_t> Tokenizer::find(std::string_view token) const {
  if (const auto id = pipeline_->added.find(token)) return id;
  return pipeline_->vocabulary.find(token);
}

bool Tokenizer::is_special(std::int64_t id) const { return pipeline_->special.contains(id); }

}  // namespace text
