// Calls as lines of text, the form in which PyTorch's results are stored:
//   clamp f32[3]=-1,0.5,2 number:f32[]=0 number:f32[]=1 -> f32[3]=0,0.5,1
// An option is written `axes=0,2`, and an absent input `none`.
#pragma once
#include <string>
#include <vector>

#include "reference/op.hpp"

namespace reference {
/// Arrays of more than `most_values` elements are written without them.
std::string to_text(const Call& call, std::size_t most_values);

struct Recorded {
  Call call;
  std::vector<Array> results = {};
};

Recorded parse_call(const std::string& line);
std::vector<Recorded> read_calls(const std::string& path);
}  // namespace reference
