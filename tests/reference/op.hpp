// The table of ops: for each, how to draw a valid call and what its result is.
#pragma once
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reference/array.hpp"
#include "reference/draw.hpp"

namespace reference {
/// The settings of a call by name. Each is a list of numbers.
struct Options {
  std::map<std::string, std::vector<Real>> lists = {};

  void set(const std::string& name, Real value);
  void set(const std::string& name, const Index& values);
  bool has(const std::string& name) const;
  double real(const std::string& name) const;
  Extent integer(const std::string& name) const;
  bool flag(const std::string& name) const { return integer(name) != 0; }
  Index list(const std::string& name) const;
};

struct Call {
  std::string op;
  std::vector<Array> inputs = {};
  Options options = {};
  /// What the op sums over stands for this many copies of itself, so that a long axis costs little.
  Extent repeats = 1;

  const Array& x() const { return inputs[0]; }
  void add(const Array& input);
  /// The option "axis", counted from the start.
  Extent axis() const;
};

/// The types that an op takes.
enum class Kind { any, numeric, floating, bitwise, quantized };
bool is_of(Kind kind, Type type);

/// Where NaN and infinity have a defined effect.
enum class Special {
  first_input,
  every_input,
  extremes_too,  ///< In every input, and so have the largest and the smallest numbers.
};

struct Op {
  std::string name;
  Kind kind = Kind::any;
  Extent least_rank = 0;
  Extent most_rank = 12;
  /// Adds the options and the other inputs to a call that has one. False if that does not suit.
  std::function<bool(Draw&, Call&)> complete = [](Draw&, Call&) { return true; };
  std::function<Array(const Call&)> evaluate = {};
  double low = -3;  ///< The range of a first input for which the result is finite.
  double high = 3;
  Special special = Special::first_input;
};

const std::vector<Op>& all_ops();
const Op& find_op(const std::string& name);
Array evaluate(const Call& call);

/// A valid call on `x`, if there is one.
std::optional<Call> draw_call(Draw& draw, const Op& op, const Array& x);
/// A valid call on fresh inputs.
Call draw_call(Draw& draw, const Op& op, Type type);

/// Linear interpolation of a line of `from` elements to `to`, at one place.
Number interpolated(const std::function<Number(Extent)>& line, Extent from, Extent to, Extent place,
                    bool align_corners);
/// The element that nearest interpolation takes.
Extent nearest_source(Extent from, Extent to, Extent place, bool exact);

// The families.
void add_elementwise(std::vector<Op>& ops);
void add_shaping(std::vector<Op>& ops);
void add_reductions(std::vector<Op>& ops);
void add_products(std::vector<Op>& ops);
void add_spatial(std::vector<Op>& ops);
void add_losses(std::vector<Op>& ops);
}  // namespace reference
