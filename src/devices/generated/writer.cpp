// The text of one kernel: its parameters, the names that stand for them, and its body.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
using core::text;

DType lane_of(DType dtype) {
  return core::is_floating(dtype) ? core::working_type(dtype) : DType::s64;
}

std::string widening(DType dtype) {
  return core::size_of(dtype) == 2 ? text("from_{}", dtype) : "";
}

// Each padded axis costs a division, and each rank that is not padded costs a program.
int padded_rank(int rank) { return rank <= 1 ? 1 : rank <= 3 ? 3 : rank <= 5 ? 5 : max_rank; }

Array Recipe::scratch(DType dtype, const Dims& shape) {
  core::check_shape(shape);
  const Extent offset = core::round_up(scratch_size, core::alignment);
  scratch_size = offset + shape.product() * core::size_of(dtype);
  return {{Place::scratch, 0, offset}, dtype, shape};
}

Array Job::input(int position) const {
  const core::Operand& operand = task.operands[position];
  return {{Place::input, position}, operand.dtype, operand.shape, operand.strides};
}

Array Job::output(int index) const {
  const Node& node = task.result();
  const auto [dtype, shape] =
      index == 0 ? core::TensorSpec{node.dtype, node.shape} : node.extra_outputs[index - 1];
  return {{Place::output, index}, dtype, shape, writes[index]};
}

std::string Writer::number(Extent value) {
  pass_.numbers.push_back(value);
  return text("p.number[{}]", pass_.numbers.size() - 1);
}

void Writer::reach(Extent index) { largest_ = std::max(largest_, std::abs(index)); }

void Writer::index(const std::string& name, Extent value) {
  reach(value);
  declarations_ += "const idx " + name + " = (idx)" + number(value) + ";\n";
}

void Writer::integer(const std::string& name, Extent value) {
  declarations_ += "const s64 " + name + " = " + number(value) + ";\n";
}

void Writer::real(const std::string& name, double value, DType lane) {
  declarations_ +=
      lane == DType::f64
          ? "const f64 " + name + " = as_f64(" + number(std::bit_cast<Extent>(value)) + ");\n"
          : "const f32 " + name + " = as_f32((u32)" +
                number(std::bit_cast<std::uint32_t>(static_cast<float>(value))) + ");\n";
}

void Writer::type(const std::string& name, DType dtype) {
  declarations_ += text("typedef {} {};\n", dtype, name);
}

void Writer::define(const std::string& signature, std::string body) {
  std::replace(body.begin(), body.end(), '\n', ' ');
  declarations_ += "#define " + signature + " " + body + "\n";
}

void Writer::statement(std::string_view text) { declarations_.append(text) += '\n'; }

void Writer::structure(std::string_view name, std::string_view fields) {
  functions_ += text("typedef struct {{ {} }} {};\n", fields, name);
}

void Writer::function(const std::string& text) {
  if (functions_.find(text) == std::string::npos) functions_ += "FUNCTION " + text + "\n";
}

void Writer::array(const std::string& name, const Array& array) {
  reach(std::max(array.shape.product(), core::footprint(array.shape, array.strides)));
  const std::string type = core::name_of(array.dtype), data = name + "_data",
                    slot = core::describe(pass_.places.size());
  const bool is_half = core::is_one_of(array.dtype, DType::bf16, DType::f16);
  pass_.places.push_back(array.place);
  declarations_ +=
      text("GLOBAL {0}* const {1} = (GLOBAL {0}*)(buffer{2} + p.offset[{2}]);\n", type, data, slot);
  define(name + "(at)",
         text("(({}){}({}[at]))", lane_of(array.dtype), widening(array.dtype), data));
  if (array.place.kind != Place::input)
    define(
        "set_" + name + "(at, value)",
        data + "[at] = " + (is_half ? "to_" + type + "((f32)(value))" : "(" + type + ")(value)"));
}

void Writer::walk(const Dims& shape, const Dims& order, std::span<const Strided> arrays) {
  // Axes that lie as one in all the arrays are walked as one. The innermost comes first here.
  Dims sizes, axes;
  for (int i = order.rank() - 1; i >= 0; --i) {
    const Extent axis = order[i];
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Strided& array) {
      return array.strides[axis] == array.strides[axes[-1]] * sizes[-1];
    };
    if (sizes.rank() > 0 && std::all_of(arrays.begin(), arrays.end(), continues)) {
      sizes[-1] *= shape[axis];
    } else {
      sizes.push_back(shape[axis]);
      axes.push_back(axis);
    }
  }
  reach(sizes.product());
  const int rank = padded_rank(sizes.rank()), serial = walks_++;
  std::vector<std::string> places;
  std::string left = "(i)";
  for (int a = 0; a < rank - 1; ++a) {
    const std::string size = text("size{}_{}", serial, a);
    index(size, a < sizes.rank() ? sizes[a] : 1);
    places.push_back("REST(" + left + ", " + size + ")");
    left = "QUOTIENT(" + left + ", " + size + ")";
  }
  places.push_back(left);
  for (const auto& [name, strides] : arrays) {
    std::string sum;
    for (int a = 0; a < rank; ++a) {
      const std::string stride = text("{}_{}", name, a);
      index(stride, a < axes.rank() ? strides[axes[a]] : 0);
      sum += (a == 0 ? "(" : " + ") + places[a] + " * " + stride;
    }
    define(name + "(i)", sum + ")");
  }
}

void Writer::walk(const std::string& name, const Array& array, const Dims& order) {
  const Strided strided{name, array.strides};
  walk(array.shape, order, {&strided, 1});
}

void Writer::array(const std::string& name, const Array& array, const Dims& order) {
  this->array(name, array);
  walk(name + "_at", array, order);
}

void Writer::fault(const std::string& name, std::function<void(Extent)> raise) {
  // The words of a record are as src/devices/generated/faults.cpp reads them.
  define(name + "(number)", "do { if (claim(fault, (s32)p.command + 1)) { fault[1] = " +
                                core::describe(recipe_.faults.size()) +
                                "; ((GLOBAL s64*)fault)[1] = (s64)(number); } } while (0)");
  recipe_.faults.push_back(std::move(raise));
}

Pass& Writer::groups(Extent count, std::string_view body) {
  core::check(count <= std::numeric_limits<std::int32_t>::max(), Errc::unimplemented,
              "it has more elements than one kernel of {} can have threads", traits_.name);
  std::string& source = pass_.source;
  source = largest_ > traits_.largest_short_index ? "typedef s64 idx; typedef u64 uidx;\n"
                                                  : "typedef s32 idx; typedef u32 uidx;\n";
  if (pass_.numbers.empty()) number(0);
  source +=
      text("typedef struct {{ s64 command, writes_state, offset[{}], number[{}]; }} Numbers;\n",
           pass_.places.size(), pass_.numbers.size());
  source += functions_ + "KERNEL " + kernel_name + "(";
  for (std::size_t i = 0; i < pass_.places.size(); ++i) source += text("GLOBAL u8* buffer{}, ", i);
  source.append("GLOBAL s32* fault, const Numbers p) {\n").append(declarations_).append(body);
  source += "\n}\n";
  pass_.groups = count;
  core::check(traits_.has_f64 || source.find("f64") == std::string::npos, Errc::unimplemented,
              "it needs f64, which {} does not have", traits_.name);
  return recipe_.passes.emplace_back(std::move(pass_));
}

Pass& Writer::each(Extent count, std::string_view body) {
  index("threads", count);
  return groups(
      core::ceil_div(count, group_size),
      std::string{"const idx i = GROUP * 256 + THREAD;\nif (i >= threads) return;\n"}.append(body));
}
}  // namespace onednnl::generated
