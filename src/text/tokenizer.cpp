// From text to ids, and back.
module;
#include <bit>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

/// Takes `piece` through the pre-tokenizers from number `step` on, and then through the model.
void encode_piece(const Pipeline& pipeline, std::size_t step, std::string_view piece, bool is_first,
                  Ids& ids) {
  if (step < pipeline.pre_tokenizers.size()) {
    pipeline.pre_tokenizers[step](piece, is_first, [&](std::string_view part) {
      const bool is_later = std::less{}(piece.data(), part.data()) &&
                            std::less{}(part.data(), piece.data() + piece.size());
      encode_piece(pipeline, step + 1, part, std::exchange(is_first, false) && !is_later, ids);
    });
  } else {
    std::visit([&](const auto& model) { model.encode(piece, pipeline.vocabulary, ids); },
               pipeline.model);
  }
}

/// How many bytes at the end are the start of a character that is not yet whole.
std::size_t unfinished(std::string_view bytes) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(bytes.size(), 3); ++count) {
    const auto lead = static_cast<unsigned char>(bytes[bytes.size() - count]);
    if (starts_character(static_cast<char>(lead)))
      return count < static_cast<std::size_t>(std::countl_one(lead)) ? count : 0;
  }
  return 0;
}
}  // namespace

std::string Pipeline::normalize(std::string_view input) const {
  std::string out(input);
  for (const Normalizer& normalizer : normalizers) out = normalizer(out);
  return out;
}

void Pipeline::add_tokens(std::vector<TokenEntry> entries) {
  std::vector<AddedToken> raw, normal;
  for (TokenEntry& entry : entries) {
    if (entry.special) special.insert(entry.token.id);
    if (entry.normalized) entry.token.content = normalize(entry.token.content);
    (entry.normalized ? normal : raw).push_back(std::move(entry.token));
  }
  raw_tokens.assign(std::move(raw));
  normalized_tokens.assign(std::move(normal));
}

Ids Pipeline::encode(std::string_view input, bool with_frame) const {
  check_utf8(input);
  Ids ids;
  if (with_frame) ids = prefix;
  raw_tokens.extract(input, ids, [&](std::string_view raw) {
    const std::string normal = normalize(raw);
    normalized_tokens.extract(normal, ids, [&](std::string_view piece) {
      encode_piece(*this, 0, piece, raw.data() == input.data() && piece.data() == normal.data(),
                   ids);
    });
  });
  if (with_frame) ids.insert(ids.end(), suffix.begin(), suffix.end());
  return ids;
}

void Pipeline::truncate(Ids& ids, std::int64_t limit) const {
  const std::int64_t excess = std::ssize(ids) - limit;
  if (excess <= 0) return;
  const auto first = ids.begin() + std::ssize(prefix);
  const auto last = ids.end() - std::ssize(suffix);
  if (last - first <= excess) {
    throw std::invalid_argument(
        core::text("a limit of {} tokens leaves no room for a text", limit));
  }
  const auto cut = truncates_left ? first : last - excess;
  ids.erase(cut, cut + excess);
}

std::optional<std::int64_t> Pipeline::find(std::string_view token) const {
  if (const auto id = added.find(token)) return id;
  return vocabulary.find(token);
}

const std::string* Pipeline::token(std::int64_t id) const {
  return added.token(id) ? added.token(id) : vocabulary.token(id);
}

std::string Spelling::bytes_of(const std::string& token, bool is_added, bool is_first) const {
  if (kind == Kind::byte_level) return is_added ? token : from_byte_alphabet(token);
  if (kind != Kind::marked) {
    if (kind == Kind::word_piece && !is_first && token.starts_with(mark))
      return token.substr(mark.size());
    const std::string spaced = is_first ? token : ' ' + token;
    return cleans_up ? clean_up_spaces(spaced) : spaced;
  }
  std::string bytes;
  if (const auto byte = has_bytes ? ByteTokens::byte_of(token) : std::nullopt)
    bytes = *byte;
  else
    for (std::string_view rest = token; !rest.empty();
         rest.remove_prefix(rest.starts_with(mark) ? mark.size() : 1))
      bytes += rest.starts_with(mark) ? ' ' : rest.front();
  return bytes.substr(is_first && strips_space && bytes.starts_with(' ') ? 1 : 0);
}

std::string Speller::push(std::int64_t id) {
  const std::string* token = pipeline_->token(id);
  if (token == nullptr)
    throw std::out_of_range(core::text("{}: no token has the id {}", pipeline_->file, id));
  if (skips_special_ && pipeline_->special.contains(id)) return {};
  pending_ += pipeline_->spelling.bytes_of(*token, pipeline_->added.token(id) != nullptr,
                                           std::exchange(is_first_, false));
  const std::size_t whole = pending_.size() - unfinished(pending_);
  std::string out = repaired_utf8(std::string_view{pending_}.substr(0, whole));
  pending_.erase(0, whole);
  if (pipeline_->spelling.cleans_text) return cleaner_.push(std::move(out), false);
  return out;
}

std::string Speller::finish() {
  return cleaner_.push(repaired_utf8(std::exchange(pending_, {})), true);
}

PipelinePtr read_tokenizer(const Origin& origin, bool lowercase) {
  if (origin.is_gguf) return read_gguf_tokenizer(origin);
  if (!exists(origin.path / "tokenizer.json"))
    throw ConfigError{(origin.path / "tokenizer.json").string() +
                      ": cannot open the file. transformers makes it from older files, with "
                      "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"};
  const Settings settings = Settings::read(origin.path);
  PipelinePtr pipeline =
      read_json_tokenizer(Config{origin.path / "tokenizer.json"}, settings, lowercase);
  // Where they were not read, they are for another kind of tokenizer.
  settings.config.ignore("do_lower_case strip_accents tokenize_chinese_chars add_prefix_space");
  settings.config.finish();
  return pipeline;
}

PipelinePtr read_tokenizer(const std::filesystem::path& path) {
  if (lowercased(repaired_utf8(path.extension().string())) == ".json")
    return read_json_tokenizer(Config{path}, {});
  return read_tokenizer(Origin::open(path));
}
}  // namespace onednnl::text::inner
