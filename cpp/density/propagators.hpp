#pragma once

#include "core/archive.hpp"
#include "density/operator.hpp"

namespace driftwell::density {

/// exp(h L) as a dense matrix, for a small grid and an interval that keeps coming back. A matrix is made once the
/// sweeps spent on its interval have cost as much as making it.
class Propagators {
 public:
  /// Null unless there is one by now. Sweeps from this call to the next are charged to this interval.
  const Matrix* find(Team& team, FokkerPlanckOperator& generator, double from, double to);
  void transfer(Archive archive, const FokkerPlanckOperator& generator);

 private:
  struct Entry {
    double interval = 0, legs = 0, sweeps = 0;
    bool is_worthwhile = false;
    Matrix matrix = {};
  };

  std::vector<Entry> entries_;
  std::size_t current_ = 0;
  Index sweeps_ = 0, changes_ = 0;
};

}  // namespace driftwell::density
