#include "noise/markov.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "core/transition.hpp"
#include "tape/product.hpp"

namespace driftwell {
namespace {

/// From (state, normals) to (new state, mean over the step, new value).
RowMatrix transition(const Matrix& F, const Vector& output, double h) {
  // The mean is one more state.
  const Index n = F.rows();
  Matrix a = Matrix::Zero(n + 1, n + 1), spread = a;
  a.topLeftCorner(n, n) = h * F;
  a.row(n).head(n) = output.transpose();
  spread.topLeftCorner(n, n) = -h * (F + F.transpose());
  Transition move;
  move.solve(a, spread, 1, Transition::with_change);
  move.change.diagonal().array() += 1;
  RowMatrix step = RowMatrix::Zero(n + 2, 2 * n + 1);
  step.topLeftCorner(n + 1, n) = move.change.leftCols(n);
  const Matrix root = pivoted_root(move.cov, 1e-13);  // a short step makes cov nearly singular
  step.block(0, n, n + 1, root.rows()) = root.transpose();
  step.row(n + 1) = output.transpose().lazyProduct(step.topRows(n)).eval();
  return step;
}

class MarkovProcess : public Process {
 public:
  MarkovProcess(const Matrix& F, const Vector& output, Index components, Index width)
      : F_(F),
        output_(output),
        size_(F.rows()),
        components_(components),
        width_(width),
        normals_(width),
        inputs_(components * (2 * size_ + 1) * width),
        results_((size_ + 2) * width + kLanes) {}

  void restart(StreamKey key, std::span<const std::uint64_t> paths) override {
    normals_.restart(key, paths);
    for (Index c = 0; c < components_; ++c) normals_.fill(state(c), size_);
  }

  void advance(double, double h, double* means, double* values) override {
    if (h != length_ && h > 0) step_ = &step_for(length_ = h);
    for (Index c = 0; c < components_; ++c) {
      if (h == 0) {
        for (Index k = 0; k < size_; ++k) add_row(values + c * width_, output_[k], state(c) + k * width_, width_);
        continue;
      }
      normals_.fill(state(c) + size_ * width_, size_ + 1);
      step_->run(state(c), results_.data(), width_, width_);
      std::copy_n(results_.data(), size_ * width_, state(c));
      if (means) add_row(means + c * width_, 1, &results_[size_ * width_], width_);
      add_row(values + c * width_, 1, &results_[(size_ + 1) * width_], width_);
    }
  }

 private:
  double* state(Index component) { return &inputs_[component * (2 * size_ + 1) * width_]; }

  /// Lengths that differ by rounding alone share one matrix.
  const Product& step_for(double h) {
    const double rounded = std::bit_cast<double>((std::bit_cast<std::uint64_t>(h) + (1 << 17)) >> 18 << 18);
    if (const auto known = steps_.find(rounded); known != steps_.end()) return known->second;
    if (std::ssize(steps_) * (size_ + 4) * (size_ + 4) > 1 << 20) steps_.clear();
    return steps_.emplace(rounded, transition(F_, output_, rounded)).first->second;
  }

  const Matrix& F_;
  const Vector& output_;
  Index size_, components_, width_;
  Normals normals_;
  Buffer inputs_, results_;
  std::unordered_map<double, Product> steps_;
  const Product* step_ = nullptr;
  double length_ = 0;
};

class MarkovSource : public Source {
 public:
  MarkovSource(Matrix F, Vector output) : F_(std::move(F)), output_(std::move(output)) {}

  std::unique_ptr<Process> make(Index components, Index width) const override {
    return std::make_unique<MarkovProcess>(F_, output_, components, width);
  }
  double cost() const override { return 3 * double(F_.rows() + 1); }
  double roughness() const override { return std::max(-2 * output_.dot(F_.lazyProduct(output_)), 0.0); }
  Index memory() const override { return 2 * F_.rows() + 1; }

 private:
  Matrix F_;
  Vector output_;
};

}  // namespace

std::shared_ptr<Source> markov_source(Matrix F, Vector output) {
  expect(F.size() > 0 && F.rows() == F.cols() && output.size() == F.rows(), "a square system with an output");
  expect(F.allFinite() && output.allFinite(), "a finite system");
  return std::make_shared<MarkovSource>(std::move(F), std::move(output));
}

}  // namespace driftwell
