// BERT's way to cut a word.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
void WordPiece::encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const {
  if (std::cmp_greater(std::ranges::count_if(word, starts_character), max_length)) {
    ids.push_back(unknown);
    return;
  }
  const std::size_t word_start = ids.size();
  std::string candidate;
  for (std::string_view mark; !word.empty(); mark = prefix) {
    candidate.assign(mark).append(word.substr(0, vocabulary.longest()));
    // Tokens are whole characters, so a candidate that ends inside one matches nothing.
    std::optional<std::int64_t> id;
    for (; candidate.size() > mark.size(); candidate.pop_back()) {
      id = vocabulary.find(candidate);
      if (id) break;
    }
    if (!id) {
      ids.resize(word_start);
      ids.push_back(unknown);
      return;
    }
    ids.push_back(*id);
    word.remove_prefix(candidate.size() - mark.size());
  }
}
}  // namespace onednnl::text::inner
