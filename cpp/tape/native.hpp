/// Native code for tapes that run long.
///
/// A machine interprets at first, and counts what native code would have saved. Its tape is compiled once the rest of
/// the call would repay that, or the calls so far would have. The code stays with the tape, and so with its plan.
#pragma once

#include <atomic>
#include <functional>

#include "tape/llvm_ir.hpp"

namespace driftwell {

/// Turns a module into the addresses of so many stages. They are valid while `owner` lives.
struct Compiled {
  std::vector<std::uintptr_t> addresses;
  std::shared_ptr<const void> owner;
};
inline Compiled (*compile_module)(const std::string& module, Index stages) = nullptr;

enum class NativePolicy { never, when_repaid, always };
inline std::atomic<NativePolicy> native_policy = NativePolicy::never;
/// How many tapes have been compiled.
inline std::atomic<Index> native_count = 0;

/// A tape's body for one width.
struct NativeCode {
  struct Call {
    /// A kernel and its halt, which run on `width` numbers of the scratch. For a routine, the kernel is null.
    std::array<Code, 2> code;
    Index width;
    int routine;
  };
  struct Stage {
    /// Null if there is nothing to compute or store.
    NativeFunction function;
    std::vector<Call> calls;
  };
  std::vector<Stage> stages;
  Index scratch;
  std::shared_ptr<const void> owner;
};

/// What is known of one tape at one width. Threads share it and never wait for each other, since one that compiles
/// needs Python's lock, which another may hold.
class NativeTier {
 public:
  /// The tier of that tape, which is made if need be. It lives as long as the body.
  static NativeTier& of(const Tape::Body& body, Index width, Index carried);

  /// Null until it is compiled.
  const NativeCode* code() const { return ready_.load(std::memory_order_acquire); }
  /// The nanoseconds by which a run would be quicker. It is not positive if compiling cannot pay.
  const double saving;
  /// Counts what native code would have saved since the last call, and compiles if that or what is `to_come` repays it.
  void consider(double saved, double to_come);
  void count(double saved) { saved_.fetch_add(saved, std::memory_order_relaxed); }
  bool is_repaid() const { return saved_.load(std::memory_order_relaxed) > cost(); }

 private:
  NativeTier(const Tape::Body& body, Index width, Index carried);
  double cost() const;
  void compile();

  const Tape::Body& body_;
  const Index width_, carried_;
  std::atomic<double> saved_ = 0;
  std::atomic<bool> is_taken_ = false;
  std::atomic<const NativeCode*> ready_ = nullptr;
  NativeCode code_;
  /// The tiers of a body form a list.
  NativeTier* next_ = nullptr;

  friend struct Tape::Body;
};

}  // namespace driftwell
