// SentencePiece's Unigram model.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
Unigram::Unigram(const Vocabulary& vocabulary, std::vector<double> scores,
                 std::optional<std::int64_t> unknown, bool spells_bytes)
    : scores_(std::move(scores)), unknown_(unknown) {
  if (scores_.empty() || (unknown && (*unknown < 0 || *unknown >= std::ssize(scores_))))
    throw std::runtime_error("the vocabulary is empty, or lacks the unknown token");
  unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - 10;
  std::vector<std::pair<std::string_view, std::int64_t>> entries;
  for (std::int64_t id = 0; id < std::ssize(scores_); ++id)
    entries.emplace_back(*vocabulary.token(id), id);
  tokens_.assign(std::move(entries));
  if (spells_bytes) bytes_.emplace(vocabulary);
}

void Unigram::encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const {
  // The best way to cut each start of the word, by its last token.
  struct Way {
    double score = 0;
    std::size_t size = 0;
    std::int64_t id = 0;
  };
  std::vector<Way> best(word.size() + 1);
  for (std::size_t at = 0; at < word.size();) {
    const auto offer = [&](std::size_t size, std::int64_t id, double score) {
      Way& way = best[at + size];
      if (way.size == 0 || best[at].score + score > way.score)
        way = {best[at].score + score, size, id};
    };
    const std::size_t character = first_character(word.substr(at)).size;
    bool is_listed = false;
    tokens_.each_prefix(word.substr(at), [&](std::size_t size, std::int64_t id) {
      offer(size, id, scores_[id]);
      is_listed |= size == character;
    });
    if (!is_listed && !unknown_)
      throw std::invalid_argument(
          core::text("the tokenizer has no token for \"{}\", and none for the unknown",
                     word.substr(at, character)));
    if (!is_listed) offer(character, *unknown_, unknown_score_);
    at += character;
  }
  // From the end, so a run of unknown characters is spelled backwards too.
  Ids reversed;
  for (std::size_t end = word.size(); end > 0;) {
    const std::int64_t id = best[end].id;
    std::size_t start = end - best[end].size;
    while (id == unknown_ && start > 0 && best[start].id == id) start -= best[start].size;
    const std::string_view piece = word.substr(start, end - start);
    if (id != unknown_ || !bytes_ || vocabulary.find(piece) ||
        !bytes_->spell(std::string{piece.rbegin(), piece.rend()}, reversed))
      reversed.push_back(id);
    end = start;
  }
  ids.insert(ids.end(), reversed.rbegin(), reversed.rend());
}
}  // namespace onednnl::text::inner
