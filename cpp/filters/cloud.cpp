#include "filters/cloud.hpp"

#include <numeric>

#include "paths/methods.hpp"

namespace driftwell {
namespace {

constexpr Index kStreamLanes = 16, kProbes = 32;

/// Probes judge a step by its error along one path, so they need the best strong order.
Method probe_method(Terms& terms) {
  if (terms.noises() == 0) return method_named("rk4");
  return noise_structure(terms) != NoiseStructure::general ? method_named("srk") : method_named("heun");
}

/// The points need only the weak order, in which Heun's method matches that one on additive noise, with half the draws.
Method points_method(Terms& terms, bool has_dt) {
  const bool timeless = !terms.system.drift.uses(Arg::time);  // else they must look at the probes' times
  if (terms.noises() > 0 && terms.is_additive() && (has_dt || timeless)) return method_named("heun");
  return terms.noises() > 0 && has_dt ? method_named("euler") : probe_method(terms);
}

}  // namespace

Cloud::Cloud(const FilterSetup& setup, Index size) : system_(setup.system), dt_(setup.dt), size_(size) {
  Terms terms(*system_);
  const Index dim = system_->dim();
  const Tape tape = BlockStepper::compile(step_function(terms, points_method(terms, std::isfinite(dt_))));
  // The width decides which draws a point gets, so it must not hang on the instruction set or on details of the tape.
  const Index width = std::min<Index>(round_up(size, kMostLanes), dim <= 2 ? 128 : dim <= 6 ? 64 : 32);
  cost_ = steppers_.emplace_back(tape, width).cost() + double(dim);
  lanes_ = std::gcd(width, kStreamLanes);
  if (!std::isfinite(dt_))
    probes_.emplace(*system_, probe_method(terms), std::min(size, kProbes), terms.noises() ? 3e-3 : 1e-4, kInfinity);
}

void Cloud::start(Params params, const Start& prior, std::uint64_t seed) {
  steppers_[0].machine.load(params);
  if (probes_) probes_->load(params);
  const Index dim = system_->dim();
  points.resize(size_, dim);
  for (Index first = 0; first < size_; first += kGroup) {
    streams_.emplace_back(lanes_).restart({seed, Purpose::filter_process}, first);
    const Index count = std::min(kGroup, size_ - first), width = round_up(count, kStreamLanes);
    std::vector<std::uint64_t> indices(width);
    std::iota(indices.begin(), indices.end(), first);
    Normals normals(kStreamLanes);
    Matrix drawn(width, dim);
    prior.draw(*system_, {seed, Purpose::filter_start}, indices, normals, drawn.data());
    points.middleRows(first, count) = drawn.topRows(count);
  }
  confine();
}

void Cloud::draw(Index group, Index rows, Index columns, Matrix& normals) {
  Vector flat(round_up(rows * columns, lanes_));
  streams_[group].fill(flat.data(), flat.size() / lanes_);
  normals = Eigen::Map<Matrix>(flat.data(), rows, columns);
}

void Cloud::confine(MatrixRef some) const {
  for (Index k = 0; k < points.cols(); ++k) {
    const double lower = system_->lower[k], upper = system_->upper[k];
    if (lower == -kInfinity && upper == kInfinity) continue;
    for (double& x : some.col(k)) x = std::clamp(x, lower, upper);
  }
}

// The outermost points are the likeliest to find the model stiff, so half the probes are those.
void Cloud::run_probes(double from, double to, const double* u, Context context) {
  Matrix extremes(groups(), size() > kProbes ? std::min(kProbes / 2, 2 * points.cols()) : 0);
  for_groups(context.team, [&](Index group, Index first, Index count, Index) {
    for (Index i = 0; i < extremes.cols(); ++i) {
      const auto column = points.col(i / 2).segment(first, count);
      extremes(group, i) = i % 2 ? column.maxCoeff() : column.minCoeff();
    }
  });
  auto probes = probes_->points();
  for (Index i = 0; i < probes.rows(); ++i) {
    Index chosen = i * size() / probes.rows();
    if (i < extremes.cols()) {
      const double extreme = i % 2 ? extremes.col(i).maxCoeff(&chosen) : extremes.col(i).minCoeff(&chosen);
      const double* column = points.col(i / 2).data();
      chosen = std::find(column + chosen * kGroup, column + size() - 1, extreme) - column;
    }
    probes.row(i) = points.row(chosen);
  }
  ends_.clear();
  probes_->run(from, to, u, context.pacer, &ends_);
}

void Cloud::move_block(BlockStepper& stepper, Index group, Index first, Index count, double from, double to,
                       Pacer& pacer) {
  Machine& machine = stepper.machine;
  for (Index k = 0; k < points.cols(); ++k) {
    double* const row = machine.argument(Arg::state, k);
    std::fill(std::copy_n(&points(first, k), count, row), row + machine.width(), points(first, k));
  }
  machine.set_live(count);
  if (probes_) {
    for (const double end : ends_) stepper.advance(std::exchange(from, end), end, 1, streams_[group], pacer);
  } else {
    stepper.advance(from, to, step_count(to - from, dt_), streams_[group], pacer);
  }
  for (Index k = 0; k < points.cols(); ++k) std::copy_n(machine.argument(Arg::state, k), count, &points(first, k));
}

bool Cloud::move(double from, double to, const double* u, Context context) {
  if (probes_) run_probes(from, to, u, context);
  steppers_.resize(std::max<Index>(context.team.size(), std::ssize(steppers_)), steppers_[0]);
  for (BlockStepper& stepper : steppers_) {
    stepper.machine.set(Arg::inputs, u);
    stepper.forget_step();
  }
  std::atomic<bool> finite = true;
  for_groups(context.team, [&](Index group, Index first, Index count, Index worker) {
    const Index width = steppers_[worker].machine.width();
    Pacer own(context.team.monitor());
    for (Index done = 0; done < count; done += width)
      move_block(steppers_[worker], group, first + done, std::min(width, count - done), from, to,
                 worker ? own : context.pacer);
    confine(points.middleRows(first, count));
    if (!std::isfinite(points.middleRows(first, count).sum())) finite = false;
  });
  return finite;
}

}  // namespace driftwell
