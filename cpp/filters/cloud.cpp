#include "filters/cloud.hpp"

#include <numeric>

#include "paths/methods.hpp"

namespace driftwell {
namespace {

constexpr Index kStreamLanes = 16, kProbes = 32;

/// Probes judge a step by its error along one path, so they need the best strong order.
Method probe_method(Terms& terms) {
  if (terms.noises() == 0) return method_named("rk4");
  return terms.is_additive() || terms.noises() == 1 || is_diagonal(terms) ? method_named("srk") : method_named("heun");
}

/// The points need only the weak order, in which Heun's method matches that one on additive noise, with half the draws.
Method points_method(Terms& terms, bool has_dt) {
  const bool timeless = !terms.system.drift.uses(terms.system.dim());  // else they must look at the probes' times
  if (terms.noises() > 0 && terms.is_additive() && (has_dt || timeless)) return method_named("heun");
  return terms.noises() > 0 && has_dt ? method_named("euler") : probe_method(terms);
}

}  // namespace

Cloud::Cloud(const FilterSetup& setup, const Start& start, Index size, std::uint64_t seed)
    : Cloud(setup, Terms(*setup.system), start, size, seed) {}

Cloud::Cloud(const FilterSetup& setup, Terms&& terms, const Start& start, Index size, std::uint64_t seed)
    : points(size, setup.system->dim()), system_(setup.system), dt_(setup.dt) {
  const Index dim = system_->dim();
  const Method method = points_method(terms, std::isfinite(dt_));
  const Function step = step_function(terms, method);
  const Tape tape(step, 1 + system_->held());
  draws_ = normals_per_step(terms, method);
  uses_time_ = step.uses(dim + draws_);
  cost_ = tape.cost + double(draws_ + dim);
  // The width decides which draws a point gets, so it must not hang on the instruction set or on details of the tape.
  machines_.emplace_back(tape, std::min<Index>(round_up(size, kMostLanes), dim <= 2 ? 128 : dim <= 6 ? 64 : 32), dim);
  lanes_ = std::gcd(machines_[0].width(), kStreamLanes);
  if (!std::isfinite(dt_))
    probes_.emplace(*system_, probe_method(terms), std::min(size, kProbes), draws_ ? 3e-3 : 1e-4, kInfinity);

  for (Index first = 0; first < size; first += kGroup) {
    streams_.emplace_back(lanes_).restart({seed, Purpose::filter_process}, first);
    const Index count = std::min(kGroup, size - first), width = round_up(count, kStreamLanes);
    std::vector<std::uint64_t> indices(width);
    std::iota(indices.begin(), indices.end(), first);
    Normals normals(kStreamLanes);
    Matrix drawn(width, dim);
    start.draw({seed, Purpose::filter_start}, indices, normals, drawn.data());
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

void Cloud::move_block(Machine& machine, Index group, Index first, Index count, double from, double to, Pacer& pacer) {
  const Index dim = points.cols(), width = machine.width();
  for (Index k = 0; k < dim; ++k) {
    std::fill(std::copy_n(&points(first, k), count, machine.argument(k)), machine.argument(k) + width,
              points(first, k));
  }
  machine.set_live(count);
  const Index steps = probes_ ? std::ssize(ends_) : step_count(to - from, dt_);
  double time = from;
  for (Index k = 0; k < steps; ++k) {
    const double h = probes_ ? ends_[k] - time : (to - from) / double(steps);
    if (*machine.argument(dim + draws_ + 1) != h) {
      machine.set(dim + draws_ + 1, h);
      machine.prepare();
    }
    if (uses_time_) machine.set(dim + draws_, time);
    if (draws_) streams_[group].fill(machine.argument(dim), draws_ * width / lanes_, std::sqrt(h));
    machine.advance();
    time = probes_ ? ends_[k] : from + double(k + 1) * h;
    pacer.tick(cost_ * double(width));
  }
  for (Index k = 0; k < dim; ++k) std::copy_n(machine.argument(k), count, &points(first, k));
}

bool Cloud::move(double from, double to, const double* u, Context context) {
  if (probes_) run_probes(from, to, u, context);
  machines_.resize(std::max<Index>(context.team.size(), std::ssize(machines_)), machines_[0]);
  for (Machine& machine : machines_) {
    machine.set(points.cols() + draws_ + 1, kNaN);
    machine.set(points.cols() + draws_ + 2, u, system_->held());
  }
  std::atomic<bool> finite = true;
  for_groups(context.team, [&](Index group, Index first, Index count, Index worker) {
    Machine& machine = machines_[worker];
    Pacer own(context.team.monitor());
    for (Index done = 0; done < count; done += machine.width()) {
      move_block(machine, group, first + done, std::min(machine.width(), count - done), from, to,
                 worker ? own : context.pacer);
    }
    confine(points.middleRows(first, count));
    if (!std::isfinite(points.middleRows(first, count).sum())) finite = false;
  });
  return finite;
}

}  // namespace driftwell
