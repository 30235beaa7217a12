#pragma once

#include "model/system.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// Whether the diffusion has an operation that can jump as the state moves.
bool noise_may_jump(Terms& terms);

/// Finds where the diffusion jumps, on a surface that the noise itself crosses. Stratonovich's equation has a term in
/// the local time there, which no solver has. The graph alone cannot tell: most uses of `where` are continuous.
class NoiseJumps {
 public:
  explicit NoiseJumps(const System& system);

  /// A state at such a jump, if Newton's method reaches one.
  std::optional<Vector> find(double time, std::span<const double> inputs, std::span<const double> swept,
                             Params params) const;

 private:
  const std::vector<double> lower_, upper_;
  /// Its results are the switches, then the entries of their gradients, then those of the diffusion.
  std::optional<Tape> tape_;
  Index switches_ = 0, noises_ = 0;
  std::vector<std::pair<Index, Index>> slopes_, entries_;
};

}  // namespace driftwell
