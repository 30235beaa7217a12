#include "tape/table.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace driftwell {
namespace {

/// The extremes of any run of numbers, in logarithmic time.
class ExtremesTree {
 public:
  using Pair = std::pair<double, double>;

  explicit ExtremesTree(const std::vector<double>& numbers) : size_(std::ssize(numbers)), nodes_(2 * size_) {
    for (Index k = 0; k < size_; ++k) nodes_[size_ + k] = {numbers[k], numbers[k]};
    for (Index k = size_ - 1; k > 0; --k) nodes_[k] = merged(nodes_[2 * k], nodes_[2 * k + 1]);
  }

  /// Of `found` and the numbers from `first` up to `end`.
  Pair over(Index first, Index end, Pair found) const {
    for (first += size_, end += size_; first < end; first /= 2, end /= 2) {
      if (first % 2) found = merged(found, nodes_[first++]);
      if (end % 2) found = merged(found, nodes_[--end]);
    }
    return found;
  }

 private:
  static Pair merged(Pair a, Pair b) { return {std::min(a.first, b.first), std::max(a.second, b.second)}; }

  Index size_;
  std::vector<Pair> nodes_;
};

class TableRanges : public Routine {
 public:
  explicit TableRanges(std::shared_ptr<const Table> table)
      : table_(std::move(table)), values_(table_->values), slopes_(table_->slopes) {}

  Index results() const override { return 6; }
  bool is_linear() const override { return false; }
  double cost() const override { return 100; }
  Exprs apply(const Exprs& ends) const override { return ends[0].graph->call(shared_from_this(), ends); }
  Exprs tangent(const Exprs&, const Exprs&) const override { throw std::logic_error("A range has no derivative."); }

  void run(const double* in, double* out, Index width, Index) const override {
    for (Index i = 0; i < width; ++i) {
      const Index first = table_->piece_at(in[i]), last = table_->piece_at(in[width + i]);
      const double a = table_->value_at(in[i], first), b = table_->value_at(in[width + i], last);
      std::tie(out[i], out[width + i]) = values_.over(first, last, {std::min(a, b), std::max(a, b)});
      std::tie(out[2 * width + i], out[3 * width + i]) = slopes_.over(first, last + 1, {kInfinity, -kInfinity});
      out[4 * width + i] = double(first);
      out[5 * width + i] = double(last);
    }
  }

 private:
  std::shared_ptr<const Table> table_;
  ExtremesTree values_, slopes_;
};

}  // namespace

Table::Table(std::vector<double> given_knots, std::vector<double> given_values)
    : knots(std::move(given_knots)), values(std::move(given_values)), slopes(knots.size() + 1) {
  expect(!knots.empty() && knots.size() == values.size() && std::ranges::is_sorted(knots), "a value at each knot");
  for (std::size_t k = 1; k < knots.size(); ++k)
    slopes[k] = values[k] == values[k - 1] ? 0 : (values[k] - values[k - 1]) / (knots[k] - knots[k - 1]);
}

// Most tables are evenly spaced, so a guess comes before the search.
Index Table::piece_at(double x) const {
  const Index size = std::ssize(knots);
  if (!(x >= knots.front())) return 0;
  if (!(x < knots.back())) return size;
  const double share = (x - knots.front()) / (knots.back() - knots.front());
  const Index guess = share < 1 ? std::min(Index(share * double(size - 1)) + 1, size - 1) : size - 1;
  if (knots[guess - 1] <= x && x < knots[guess]) return guess;
  return std::ranges::upper_bound(knots, x) - knots.begin();
}

double Table::value_at(double x, Index at) const {
  if (at == 0) return std::isnan(x) ? x : values.front();
  return at == std::ssize(knots) ? values.back() : values[at - 1] + slopes[at] * (x - knots[at - 1]);
}

void Table::run(const double* in, double* out, Index width, Index) const {
  for (Index i = 0, size = std::ssize(knots); i < width; ++i) {
    const Index at = piece_at(in[i]);
    const double behind = in[i] - knots[std::max<Index>(at - 1, 0)], ahead = in[i] - knots[std::min(at, size - 1)];
    out[value * width + i] = value_at(in[i], at);
    out[slope * width + i] = slopes[at];
    out[piece * width + i] = double(at);
    out[from_nearest_knot * width + i] = behind < -ahead ? behind : ahead;
  }
}

Exprs Table::tangent(const Exprs& at, const Exprs& direction) const {
  const Expr zero = at[0].graph->zero();
  return {apply(at)[slope] * direction[0], zero, zero, direction[0]};
}

Exprs Table::ranges(Expr low, Expr high) const {
  const std::lock_guard lock(lock_);
  auto routine = ranges_.lock();
  if (!routine)
    ranges_ = routine = std::make_shared<TableRanges>(std::static_pointer_cast<const Table>(shared_from_this()));
  return routine->apply({low, high});
}

}  // namespace driftwell
