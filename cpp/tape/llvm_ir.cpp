#include "tape/llvm_ir.hpp"

#include <bit>
#include <cinttypes>
#include <cstdio>

namespace driftwell {
namespace {

using Name = std::string;

class Emitter {
 public:
  Emitter(const Tape::Body& body, const Stages& stages, Index width, Index carried)
      : body_(body),
        stages_(stages),
        width_(width),
        carried_(carried),
        lanes_(std::min(width, kLanes)),
        type_(lanes_ == 1 ? "double" : "<" + std::to_string(lanes_) + " x double>"),
        flags_(lanes_ == 1 ? "i1" : "<" + std::to_string(lanes_) + " x i1>"),
        suffix_(lanes_ == 1 ? ".f64" : ".v" + std::to_string(lanes_) + "f64") {}

  std::string module() {
    for (const char* name : {"fabs", "sqrt", "floor", "ceil", "nearbyint"})
      text_ += "declare " + type_ + " @llvm." + name + suffix_ + "(" + type_ + ")\n";
    text_ += "declare " + type_ + " @llvm.fma" + suffix_ + "(" + type_ + ", " + type_ + ", " + type_ + ")\n";
    for (int stage = 0; stage < std::ssize(stages_.stages); ++stage) function(stage);
    return text_;
  }

 private:
  void function(int now) {
    const Stages::Stage& stage = stages_.stages[now];
    names_.clear();
    text_ += "define void @stage" + std::to_string(now) +
             "(ptr noalias %registers, ptr noalias %state, ptr noalias %next, ptr noalias %scratch) nounwind {\n"
             "entry:\n br label %loop\nloop:\n %lane = phi i64 [0, %entry], [%later, %loop]\n";
    for (const Name base : {"%registers", "%state", "%next", "%scratch"})
      text_ += " " + base + ".lane = getelementptr double, ptr " + base + ", i64 %lane\n";
    for (const int id : stage.computed) {
      const Stages::Value& value = stages_.values[id];
      std::vector<Name> in;
      for (const int operand : value.in) in.push_back(name_of(operand));
      if (const auto [op, inner, slot] = value.opcode; value.opcode.fused()) {
        const Name first = operation(inner, in);
        in.erase(in.begin(), in.begin() + arity(inner));
        in.insert(in.begin() + slot, first);
      }
      names_[id] = operation(value.opcode.op, in);
      if (value.row >= 0) store(names_[id], address("%scratch.lane", value.row));
      store_uses(id, now);
    }
    for (const int id : stage.stored) store_uses(id, now);
    text_ += " %later = add i64 %lane, " + std::to_string(lanes_) + "\n %more = icmp ult i64 %later, " +
             std::to_string(width_) + "\n br i1 " + (width_ == lanes_ ? "false" : "%more") +
             ", label %loop, label %done\ndone:\n ret void\n}\n";
  }

  /// Once for each stage.
  void store_uses(int id, int now) {
    if (std::exchange(stored_in_[id], now + 1) == now + 1) return;
    const Stages::Value& value = stages_.values[id];
    for (const auto& [stage, row] : value.handed) {
      if (stage == now) store(name_of(id), address("%scratch.lane", row));
    }
    if (value.results.empty() || std::exchange(is_written_[id], true)) return;
    for (const int place : value.results) {
      const Index k = place - body_.arguments;
      store(name_of(id), k < carried_ ? address("%next.lane", k) : address("%registers.lane", place));
    }
  }

  const Name& name_of(int id) {
    if (const auto known = names_.find(id); known != names_.end()) return known->second;
    const Stages::Value& value = stages_.values[id];
    // A register that is the same in every lane is read at its first, so the rest stay out of the cache.
    const Name from = value.opcode.op != Op::variable ? address("%scratch.lane", value.row)
                      : value.source < carried_
                          ? address("%state.lane", value.source)
                          : address(body_.is_uniform[value.source] ? "%registers" : "%registers.lane", value.source);
    return names_[id] = line("load " + type_ + ", ptr " + from + ", align 8");
  }

  /// As `evaluate` defines it.
  Name operation(Op op, const std::vector<Name>& in) {
    using enum Op;
    const Name &a = in[0], &b = in[arity(op) > 1], zero = literal(0);
    const auto truth = [&](const Name& holds) { return select(holds, literal(1), zero); };
    const auto either = [&](const Name& p, const Name& q) { return line("or " + flags_ + " " + p + ", " + q); };
    const auto is_nan = [&] { return compare("uno", a, a); };
    // clang-format off
    switch (op) {
      case add: return binary("fadd", a, b);
      case subtract: return binary("fsub", a, b);
      case multiply: return binary("fmul", a, b);
      case divide: return binary("fdiv", a, b);
      case mul_add: return multiply_add(a, b, in[2]);
      case mul_sub: return multiply_add(a, b, negated(in[2]));
      case neg_mul_add: return multiply_add(negated(a), b, in[2]);
      case negative: return negated(a);
      case absolute: return intrinsic("fabs", {a});
      case sqrt: return intrinsic("sqrt", {a});
      case floor: return intrinsic("floor", {a});
      case ceil: return intrinsic("ceil", {a});
      case rint: return intrinsic("nearbyint", {a});
      case minimum: return select(either(compare("olt", a, b), is_nan()), a, b);
      case maximum: return select(either(compare("ogt", a, b), is_nan()), a, b);
      case less: return truth(compare("olt", a, b));
      case less_equal: return truth(compare("ole", a, b));
      case equal: return truth(compare("oeq", a, b));
      case not_equal: return truth(compare("une", a, b));
      case where: return select(compare("oeq", a, zero), in[2], b);
      case sign: return select(is_nan(), a, binary("fsub", truth(compare("ogt", a, zero)), truth(compare("olt", a, zero))));
      case guarded_multiply: {
        const auto size = [&](const char* test, const Name& x, double than) { return compare(test, intrinsic("fabs", {x}), literal(than)); };
        const Name product = binary("fmul", a, b), is_flat = either(size("olt", a, kFlat), size("olt", b, kFlat));
        return select(line("and " + flags_ + " " + size("uge", product, kInfinity) + ", " + is_flat), zero, product);
      }
      default: return a;
    }
    // clang-format on
  }

  Name multiply_add(const Name& a, const Name& b, const Name& c) {
    return kFusesMultiplyAdd ? intrinsic("fma", {a, b, c}) : binary("fadd", binary("fmul", a, b), c);
  }
  Name negated(const Name& a) { return line("fneg " + type_ + " " + a); }
  Name binary(const Name& op, const Name& a, const Name& b) { return line(op + " " + type_ + " " + a + ", " + b); }
  Name compare(const Name& test, const Name& a, const Name& b) { return binary("fcmp " + test, a, b); }
  Name select(const Name& holds, const Name& a, const Name& b) {
    return line("select " + flags_ + " " + holds + ", " + type_ + " " + a + ", " + type_ + " " + b);
  }
  Name intrinsic(const Name& name, std::initializer_list<Name> arguments) {
    Name list;
    for (const Name& argument : arguments) list += (list.empty() ? "" : ", ") + type_ + " " + argument;
    return line("call " + type_ + " @llvm." + name + suffix_ + "(" + list + ")");
  }
  Name literal(double value) const {
    char digits[19];
    std::snprintf(digits, sizeof digits, "0x%016" PRIX64, std::bit_cast<std::uint64_t>(value));
    return lanes_ == 1 ? digits : "splat (double " + Name(digits) + ")";
  }
  Name address(const Name& base, Index row) {
    return line("getelementptr double, ptr " + base + ", i64 " + std::to_string(row * width_));
  }
  void store(const Name& value, const Name& to) {
    text_ += " store " + type_ + " " + value + ", ptr " + to + ", align 8\n";
  }
  Name line(const std::string& instruction) {
    Name name = "%v" + std::to_string(count_++);
    text_ += " " + name + " = " + instruction + "\n";
    return name;
  }

  const Tape::Body& body_;
  const Stages& stages_;
  const Index width_, carried_, lanes_;
  const Name type_, flags_, suffix_;
  std::string text_;
  Index count_ = 0;
  /// Of the values that the current function holds.
  std::unordered_map<int, Name> names_;
  std::vector<int> stored_in_ = std::vector<int>(stages_.values.size());
  std::vector<char> is_written_ = std::vector<char>(stages_.values.size());
};

}  // namespace

std::string to_llvm(const Tape::Body& body, const Stages& stages, Index width, Index carried) {
  return Emitter(body, stages, width, carried).module();
}

}  // namespace driftwell
