#include "stepping/sparse_lu.hpp"

#include <Eigen/OrderingMethods>
#include <Eigen/SparseCore>
#include <algorithm>

namespace driftwell {
namespace {

std::vector<Index> elimination_order(const std::vector<Gradient>& jacobian) {
  const int size = int(jacobian.size());
  std::vector<Eigen::Triplet<double>> entries;
  for (int row = 0; row < size; ++row) {
    entries.emplace_back(row, row, 1);
    for (const Partial& entry : jacobian[row]) entries.emplace_back(row, int(entry.column), 1);
  }
  Eigen::SparseMatrix<double> pattern(size, size);
  pattern.setFromTriplets(entries.begin(), entries.end());
  Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int> order;
  Eigen::AMDOrdering<int>()(pattern, order);
  return {order.indices().begin(), order.indices().end()};
}

}  // namespace

std::optional<SparseLu> SparseLu::of(const std::vector<Gradient>& jacobian, Expr shift) {
  SparseLu factors;
  factors.order_ = elimination_order(jacobian);
  const Index size = std::ssize(jacobian);
  std::vector<Index> turn_of(size);
  for (Index turn = 0; turn < size; ++turn) turn_of[factors.order_[turn]] = turn;
  Index operations = 0;
  for (Index turn = 0; turn < size; ++turn) {
    std::map<Index, Expr> row{{turn, shift}};
    const auto at = [&](Index column) -> Expr& { return row.try_emplace(column, shift.graph->zero()).first->second; };
    for (const auto& [column, value] : jacobian[factors.order_[turn]]) at(turn_of[column]) -= value;
    Gradient &lower = factors.lower_.emplace_back(), &upper = factors.upper_.emplace_back();
    for (const auto& [column, value] : row) {
      if (column > turn) upper.push_back({column, value});
      if (column >= turn) continue;
      lower.push_back({column, value * factors.inverse_pivots_[column]});
      for (const Partial& above : factors.upper_[column]) at(above.column) -= lower.back().value * above.value;
      operations += std::ssize(factors.upper_[column]);
    }
    if (operations > kMostOperations) return {};
    factors.inverse_pivots_.push_back(1.0 / row.at(turn));
  }
  return factors;
}

Exprs SparseLu::solve(const Exprs& right) const {
  const Index size = std::ssize(right);
  Exprs turns(size), solution(size);
  for (Index turn = 0; turn < size; ++turn) {
    turns[turn] = right[order_[turn]];
    for (const auto& [column, value] : lower_[turn]) turns[turn] -= value * turns[column];
  }
  for (Index turn = size - 1; turn >= 0; --turn) {
    for (const auto& [column, value] : upper_[turn]) turns[turn] -= value * turns[column];
    solution[order_[turn]] = turns[turn] = turns[turn] * inverse_pivots_[turn];
  }
  return solution;
}

Exprs rates_of(const std::vector<Gradient>& jacobian, Graph& graph) {
  Exprs rates;
  for (Index i = 0; i < std::ssize(jacobian); ++i) {
    Expr loops = graph.zero();
    for (const auto& [j, out] : jacobian[i]) {
      const auto back = std::ranges::lower_bound(jacobian[j], i, {}, &Partial::column);
      if (back != jacobian[j].end() && back->column == i) loops += abs(out * back->value);
    }
    rates.push_back(sqrt(loops));
  }
  return rates;
}

}  // namespace driftwell
