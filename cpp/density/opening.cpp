#include "density/opening.hpp"

#include <Eigen/Dense>

#include "stepping/integrate.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell::density {
namespace {

using Small = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, 0, kMostAxes, kMostAxes>;

/// In cells squared: the least variance that the grid resolves, and that below which it would lose a shape anyway.
constexpr double kResolvedVariance = 2.25, kBlurVariance = 9;
/// Beyond this, the nodes could miss what the grid would see.
constexpr double kWidestVariance = 64;
/// The error of the eighth-order differences, if they could start from a deviation of one cell.
constexpr double kTruncation = 0.05;
/// In deviations from a wall. One that absorbs would take at once whatever lay on it.
constexpr double kClearance = 4.5, kAbsorbingClearance = 6;
/// The error allowed, times the cells along an axis. It shrinks with the spacing so that a second resolution shows it.
constexpr double kMostClosureError = 2;
/// The share of the tolerance that one step may take.
constexpr double kShareOfStep = 0.01;
/// A stiff model is better left to the grid's implicit steps.
constexpr Index kMostOpeningSteps = 2000;

/// The moment equations, in cells. A state holds the mean, the covariance, the log growth and the error so far.
class MomentEquations {
 public:
  const Index dim, growth, error;
  Vector origin, spacing;

  MomentEquations(const Plan& plan, Params params)
      : dim(plan.grid.dim),
        growth(dim + dim * dim),
        error(growth + 1),
        origin(dim),
        spacing(dim),
        plan_(plan),
        params_(params),
        nodes_(Index(1) << 2 * dim, dim),
        weights_(Vector::Ones(nodes_.rows())) {
    constexpr double kNodes[] = {-2.3344142183389773, -0.7419637843027259, 0.7419637843027259, 2.3344142183389773};
    constexpr double kWeights[] = {0.04587585476806849, 0.4541241452319315, 0.4541241452319315, 0.04587585476806849};
    for (Index k = 0; k < dim; ++k) {
      for (Index j = 0; j < nodes_.rows(); ++j) {
        nodes_(j, k) = kNodes[j >> 2 * k & 3];
        weights_[j] *= kWeights[j >> 2 * k & 3];
      }
      origin[k] = plan.grid.axes[k].lower;
      spacing[k] = plan.grid.axes[k].spacing();
    }
    Terms terms(plan.system);
    flow_ = machine_for(terms.function(drift_and_diffusion(terms, terms.x)));
    if (plan.fitness) fitness_ = machine_for(*plan.fitness);
  }

  auto mean(const double* y) const { return ConstVectorMap(y, dim); }
  Small cov(const double* y) const { return Eigen::Map<const Matrix>(y + dim, dim, dim); }

  void rate(double t, const double* inputs, const double* y, double* out) {
    place_nodes(y);
    const Matrix terms = evaluate(*flow_, t, inputs, dim + dim * dim);
    const Matrix drift = terms.leftCols(dim) * spacing.cwiseInverse().asDiagonal();
    const Vector areas = (spacing * spacing.transpose()).reshaped();
    const Matrix diffusion = terms.rightCols(dim * dim) * areas.cwiseInverse().asDiagonal();
    const Small spread = offsets_.transpose() * weights_.asDiagonal() * drift;
    const Vector mean_diffusion = diffusion.transpose() * weights_;
    VectorMap velocity(out, dim);
    Eigen::Map<Matrix> widening(out + dim, dim, dim);
    velocity = drift.transpose() * weights_;
    widening = spread + spread.transpose() + 2 * mean_diffusion.reshaped(dim, dim);

    // Skewness comes from the bend of the drift and from the slope of the diffusion.
    double slope = 0;
    for (Index j = 0; j < nodes_.rows(); ++j) {
      const Small change = (diffusion.row(j).transpose() - mean_diffusion).reshaped(dim, dim);
      slope += weights_[j] * (whitening_ * change * whitening_.transpose()).squaredNorm();
    }
    out[growth] = 0;
    out[error] = bend(drift * whitening_.transpose()) + 1.5 * std::sqrt(slope);
    if (!fitness_) return;
    const Vector rates = growth_rates(t, inputs);
    out[growth] = weights_.dot(rates);
    const Vector excess = weights_.array() * (rates.array() - out[growth]);
    velocity += offsets_.transpose() * excess;
    widening += offsets_.transpose() * excess.asDiagonal() * offsets_;
    out[error] += bend(rates);
  }

  void reset(const Function& function, double t, const double* inputs, double* y) {
    place_nodes(y);
    Machine machine = machine_for(function);
    const Matrix moved =
        (evaluate(machine, t, inputs, dim).rowwise() - origin.transpose()) * spacing.cwiseInverse().asDiagonal();
    VectorMap centre(y, dim);
    centre = moved.transpose() * weights_;
    const Matrix gaps = moved.rowwise() - centre.transpose();
    Eigen::Map<Matrix>(y + dim, dim, dim) = gaps.transpose() * weights_.asDiagonal() * gaps;
    place_nodes(y);
    y[error] += bend(moved * whitening_.transpose());
  }

 private:
  Machine machine_for(const Function& function) const {
    Machine machine(Tape(function), round_up(nodes_.rows(), kLanes));
    machine.load(params_);
    machine.set_live(nodes_.rows());
    return machine;
  }

  void place_nodes(const double* y) {
    const Eigen::SelfAdjointEigenSolver<Small> axes(cov(y));
    const auto variances = axes.eigenvalues().array().max(0.0);
    offsets_ =
        nodes_ * (axes.eigenvectors() * variances.sqrt().matrix().asDiagonal() * axes.eigenvectors().transpose());
    points_ = ((offsets_.rowwise() + mean(y).transpose()) * spacing.asDiagonal()).rowwise() + origin.transpose();
    whitening_ = (variances + kBlurVariance).rsqrt().matrix().asDiagonal() * axes.eigenvectors().transpose();
    for (Index k = 0; k < dim; ++k) {
      const Axis& axis = plan_.grid.axes[k];
      const double period = axis.upper - axis.lower;
      if (axis.is_periodic())
        points_.col(k).array() -= period * ((points_.col(k).array() - axis.lower) / period).floor();
    }
  }

  /// One row a node.
  Matrix evaluate(Machine& machine, double t, const double* inputs, Index results) const {
    machine.set(Arg::time, t);
    machine.set(Arg::inputs, inputs);
    for (Index k = 0; k < dim; ++k) VectorMap(machine.argument(Arg::state, k), points_.rows()) = points_.col(k);
    machine.run();
    return Eigen::Map<const Matrix>(machine.result(0), machine.width(), results).topRows(points_.rows());
  }

  Vector growth_rates(double t, const double* inputs) {
    if (!plan_.fitness->uses(Arg::data)) return evaluate(*fitness_, t, inputs, 1);
    Vector rates = Vector::Zero(points_.rows());
    for (Index j = 0; j < points_.rows(); ++j) {
      fitness_->set(Arg::data, Vector(points_.row(j)).data());
      rates += weights_[j] * evaluate(*fitness_, t, inputs, 1);
    }
    return rates;
  }

  /// The root mean square of what a linear function of the state leaves of some values at the nodes.
  double bend(const Matrix& values) const {
    const Matrix centred = values.rowwise() - weights_.transpose() * values;
    const Matrix residual = centred - nodes_ * (nodes_.transpose() * weights_.asDiagonal() * centred);
    return std::sqrt(weights_.dot(residual.rowwise().squaredNorm()));
  }

  const Plan& plan_;
  Params params_;
  Matrix nodes_, offsets_, points_;
  Vector weights_;
  Small whitening_;
  std::optional<Machine> flow_, fitness_;
};

}  // namespace

Opening open(const Plan& plan, Params params, const Vector& mean, const Matrix& cov, const Timeline& timeline,
             double tol, Monitor& monitor) {
  MomentEquations equations(plan, params);
  const Index dim = equations.dim;
  const Vector& spacing = equations.spacing;
  Team alone(1, monitor);
  Workspace work(round_up(equations.error + 1, kLanes));
  Buffer y(work.size), slope(work.size);
  VectorMap(y.data(), dim) = (mean - equations.origin).cwiseQuotient(spacing);
  VectorMap(y.data() + dim, dim * dim) = cov.cwiseQuotient(spacing * spacing.transpose()).reshaped();
  const double most_error = kMostClosureError / double(std::ranges::max(plan.grid.axes, {}, &Axis::cells).cells);

  // How far the density could move before it ends beside a wall, or round a circle.
  const auto reach = [&](const Buffer& state, Index k) {
    return (plan.grid.absorbs() ? kAbsorbingClearance : kClearance) * std::sqrt(std::abs(state[dim + k * (dim + 1)]));
  };
  const auto room = [&](const Buffer& state, Index k) {
    const double n = double(plan.grid.axes[k].cells);
    return (plan.grid.axes[k].is_periodic() ? n / 2 : std::min(state[k], n - state[k]) - 0.5) - reach(state, k);
  };
  // The nodes see all of a polynomial. Anything else may lie between them, if they are far apart or it is narrow.
  const bool is_opaque =
      plan.system.drift.is_opaque() || plan.system.noise.is_opaque() || (plan.fitness && plan.fitness->is_opaque());
  const bool may_hide = is_opaque || std::ranges::any_of(plan.probes, &CellProbe::may_hide);
  std::vector<Feature> features;
  for (const CellProbe& probe : plan.probes) {
    const double least_size = &probe == &plan.probes.back() ? 1 / timeline.span() : 0;
    std::ranges::copy(probe.find(plan.grid, params, timeline.knots[0], timeline.inputs_at(0), least_size, monitor),
                      std::back_inserter(features));
  }
  const auto holds = [&](const Buffer& state) {
    const auto is_reached = [&](const Feature& feature) {
      for (Index k = 0; k < dim; ++k) {
        const Axis& axis = plan.grid.axes[k];
        const double gap = wrapped(state[k] - 0.5 - double(feature.place[k]), axis.is_periodic() * double(axis.cells));
        if (std::abs(gap) > reach(state, k) + 1) return false;
      }
      return true;
    };
    if (std::ranges::any_of(features, is_reached)) return false;
    if (may_hide && equations.cov(state.data()).diagonal().maxCoeff() > kWidestVariance) return false;
    for (Index k = 0; k < dim; ++k) {
      if (!(room(state, k) > 0)) return false;
    }
    return state[equations.error] < most_error;
  };
  const auto beats_grid = [&] {
    const double variance = equations.cov(y.data()).selfadjointView<Eigen::Lower>().eigenvalues()[0];
    if (variance < kResolvedVariance) return true;
    // Only the grid counts what a wall absorbs, however little.
    if (plan.grid.absorbs() || (may_hide && variance > kBlurVariance)) return false;
    return y[equations.error] < kTruncation / std::pow(variance, 4);
  };
  std::vector<Vector> saved;
  const auto save = [&] {
    saved.emplace_back(equations.error) << equations.origin + spacing.cwiseProduct(equations.mean(y.data())),
        Matrix(spacing.asDiagonal() * equations.cov(y.data()) * spacing.asDiagonal()).reshaped(), y[equations.growth];
  };

  const Jumps& jumps = plan.system.jumps;
  Controller<double> controller;
  double time = timeline.knots[0];
  Index knot = 0, steps = 0;
  for (bool goes_on = plan.intensities.empty() && holds(y); goes_on && knot < timeline.size(); ++knot) {
    const double* inputs = timeline.inputs_at(std::max<Index>(knot - 1, 0));
    const Rate rate = [&](double t, const double* state, double* out) { equations.rate(t, inputs, state, out); };
    // No step may go far past any of the ends.
    const auto limit = [&](double t) {
      rate(t, y.data(), slope.data());
      const Small blurred = equations.cov(y.data()) + Small::Identity(dim, dim);
      double pace = blurred.llt().solve(equations.cov(slope.data())).norm() + 4 * slope[equations.error] / most_error;
      for (Index k = 0; k < dim; ++k)
        pace += 2 * std::abs(slope[k]) / ((may_hide ? std::min(room(y, k), reach(y, k)) : room(y, k)) + 1);
      return pace < kInfinity ? 1 / pace : kInfinity;
    };
    const auto attempt = [&](const Step& step) {
      const int order = runge_kutta_step<kDormandPrince>(alone, rate, step.from, step.h, y.data(), work);
      const ConstVectorMap errors(work[1].data(), equations.growth), sizes(work[0].data(), equations.growth);
      const double ratio =
          (errors.array().abs() / (sizes.array().abs() + 1e-3)).sum() / std::max(kShareOfStep * tol, 1e-13);
      // A model that is not finite here is for the grid to report.
      return StepError<double>{std::isfinite(ratio) ? ratio : 0, double(order)};
    };
    const auto accept = [&](const Step& step) {
      if (ConstVectorMap(work[0].data(), equations.error + 1).allFinite()) {
        y.swap(work[0]);
        time = step.to;
      }
      monitor.poll();
      return goes_on = time == step.to && holds(y) && beats_grid() && ++steps < kMostOpeningSteps;
    };
    if (time < timeline.knots[knot]) integrate(controller, time, timeline.knots[knot], {}, attempt, accept, limit);
    if (!goes_on) break;

    Buffer after = y;
    for (const auto& due : timeline.due_at(knot)) {
      const Function& reset = jumps.events[due.second].reset;
      goes_on &= !reset.uses(Arg::draws);
      if (goes_on) equations.reset(reset, time, timeline.inputs_at(knot), after.data());
    }
    if (!goes_on || !holds(after)) break;
    y = after;
    if (timeline.rows[knot] < 0) continue;
    save();
    for (const Index total : jumps.totals) {
      y[total] = -equations.origin[total] / spacing[total];
      for (Index k = 0; k < dim; ++k) y[dim + k * dim + total] = y[dim + total * dim + k] = 0;
    }
  }
  save();
  // The error was measured on the scale of the blur, and is larger on that of a narrower density.
  const double sharpness =
      1 + kBlurVariance / std::max(equations.cov(y.data()).diagonal().maxCoeff(), kResolvedVariance);
  Opening opening{RowMatrix(saved.size(), equations.error), time, knot, y[equations.error] * sharpness};
  for (std::size_t row = 0; row < saved.size(); ++row) opening.moments.row(row) = saved[row];
  return opening;
}

}  // namespace driftwell::density
