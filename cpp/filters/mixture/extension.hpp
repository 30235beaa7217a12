/// The model as a mixture sees it: with the states that it is nonlinear in first, and extended beyond its bounds.
///
/// A belief is never moved back within a bound. Where the noise is alive there, the model is mirrored. Elsewhere it is
/// taken at the bound, with no outward drift. Results are those of the state that is folded back.
#pragma once

#include "model/system.hpp"

namespace driftwell::mixture {

/// With up to so many states, every direction is bent.
inline constexpr Index kAllBent = 10;

struct Extension {
  explicit Extension(const System& model);

  /// Has no bounds. Its drift is that of Ito's calculus.
  System system;
  /// The model's number for each state, and how many are bent.
  std::vector<Index> order;
  Index bent;
  /// The model's state, in its own order.
  Function folded;
};

}  // namespace driftwell::mixture
