// Prints small random calls of every op, for tests/expected/ops.py to run through PyTorch.
#include <iostream>

#include "reference/text.hpp"

int main() {
  using namespace reference;
  Draw draw{1};
  for (const Op& op : all_ops()) {
    for (int i = 0; i < 200; ++i) {
      draw.style = {.size = Style::Size::tiny,
                    .coarse = true,
                    .wide = i % 2 == 1,
                    .empty = i % 8 == 7,
                    .special = i % 4 == 2};
      // PyTorch computes the floats as doubles, so one floating type stands for all.
      Type type = Type::f32;
      while (!is_of(op.kind, type) ||
             (i % 3 == 1 && op.kind != Kind::floating && is_floating(type)))
        type = draw.pick({Type::s8, Type::u8, Type::s32, Type::s64, Type::boolean});
      std::cout << to_text(draw_call(draw, op, type), SIZE_MAX) << '\n';
    }
  }
}
