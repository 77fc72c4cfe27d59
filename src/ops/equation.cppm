// The equations of `einsum`. The compiler reads them with `dyn` and names in places, the run time
// with real sizes.
module;
#include <cstddef>
#include <span>
#include <string_view>
export module onednnl.ops:equation;
import onednnl.core;

export namespace onednnl::ops {
/// An equation, checked against its operands. Each axis has a code: its letter, or for those of an
/// ellipsis 1, 2, ... from its end.
class Equation {
 public:
  constexpr Equation(std::string_view text, std::span<const core::Dims> shapes) {
    std::size_t arrow = 0;
    while (arrow < text.size() && text[arrow] != '-') ++arrow;
    terms_ = text.substr(0, arrow);
    std::size_t commas = 0;
    for (const char each : terms_) commas += each == ',' ? 1 : 0;
    if (commas + 1 != shapes.size()) result.broken = "it needs one term for each operand";
    for (std::size_t i = 0; i < shapes.size() && result; ++i) take_in(i, shapes[i]);
    if (result) conclude(text.substr(arrow));
  }

  /// The codes of an operand of this rank.
  constexpr core::rules::Inferred codes(std::size_t operand, int rank) const {
    std::size_t start = 0, end = 0;
    for (; operand > 0; ++start) operand -= terms_[start] == ',' ? 1 : 0;
    for (end = start; end < terms_.size() && terms_[end] != ',';) ++end;
    const std::string_view term = terms_.substr(start, end - start);
    core::rules::Inferred found = spelled(term, rank - spelled(term, 0).shape.rank());
    if (found && found.shape.rank() != rank)
      found.broken = "a term does not fit its operand's rank";
    return found;
  }

  core::rules::Inferred result;
  core::Dims result_codes;

 private:
  static constexpr core::rules::Inferred spelled(std::string_view term, int hidden) {
    core::Dims found;
    bool has_dots = false;
    for (std::size_t at = 0; at < term.size(); ++at) {
      if (term[at] == ' ') continue;
      const bool dots = !has_dots && term.substr(at, 3) == "...";
      if (!dots && ((term[at] | 0x20) < 'a' || (term[at] | 0x20) > 'z'))
        return {{}, "a term has more than letters and one ellipsis"};
      if (found.rank() + (dots ? hidden : 1) > max_rank) return {{}, "a term has too many axes"};
      for (int code = hidden; dots && code > 0; --code) found.push_back(code);
      if (!dots) found.push_back(term[at]);
      has_dots |= dots;
      at += dots ? 2 : 0;
    }
    return {found};
  }

  constexpr void take_in(std::size_t operand, const core::Dims& shape) {
    const core::rules::Inferred term = codes(operand, shape.rank());
    result.broken = term.broken;
    for (int axis = 0; axis < shape.rank() && result; ++axis) {
      const Extent code = term.shape[axis];
      for (int other = 0; other < axis; ++other)
        if (term.shape[other] == code && !core::rules::agree(shape[other], shape[axis]))
          result.broken = "the axes of a diagonal differ in extent";
      const core::rules::Inferred both =
          core::rules::broadcast({uses_[code]++ > 0 ? extents_[code] : 1}, {shape[axis]});
      if (!both && result) result.broken = "the axes of one letter differ in extent";
      extents_[code] = both.shape[0];
      if (code <= max_rank && code > hidden_) hidden_ = static_cast<int>(code);
    }
  }

  /// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
  constexpr void conclude(std::string_view tail) {
    if (!tail.empty() && !tail.starts_with("->")) {
      result.broken = "its arrow is not \"->\"";
      return;
    }
    const core::rules::Inferred stated = spelled(tail.empty() ? "..." : tail.substr(2), hidden_);
    result.broken = stated.broken;
    result_codes = stated.shape;
    for (Extent code = 'A'; tail.empty() && code <= 'z'; ++code) {
      if (uses_[code] != 1) continue;
      if (result_codes.rank() == max_rank)
        result.broken = "the result has too many axes";
      else
        result_codes.push_back(code);
    }
    for (int axis = 0; axis < result_codes.rank(); ++axis) {
      const Extent code = result_codes[axis];
      if (uses_[code] == 0 || result_codes.slice(0, axis).contains(code))
        result.broken = "the result has a letter twice, or one that no term has";
      result.shape.push_back(extents_[code]);
    }
  }

  std::string_view terms_;
  int hidden_ = 0;  ///< The axes of the longest ellipsis.
  // For each code:
  int uses_['z' + 1] = {};
  Extent extents_['z' + 1] = {};
};
}  // namespace onednnl::ops
