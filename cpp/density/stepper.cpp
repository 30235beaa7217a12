#include "density/stepper.hpp"

#include <algorithm>
#include <numeric>

#include "core/errors.hpp"
#include "density/resolution.hpp"
#include "density/summary.hpp"

namespace driftwell::density {
namespace {

constexpr Region kPolynomialRegion{10.7, 8.9}, kRungeKuttaRegion{3.2, 1.8};
/// Small enough for an Euler step of the limited fluxes to make no new extrema.
constexpr Region kMonotoneRegion{2.2, 0.55, false};
/// A front that is carried along must be smoother still, or it would grow ripples on the way.
constexpr double kSmoothFront = 0.01;
/// The limiter's switching is not smooth, so tighter control of a step there would only chase its spatial error.
constexpr double kMonotoneStepError = 1e-5;
constexpr int kLowestImplicitOrder = 3, kHighestImplicitOrder = 6;

}  // namespace

void DensityState::note_edges(const Grid& grid) {
  std::array<double, 2 * kMostAxes> now{};
  edge_masses(grid, state.data(), now.data());
  for (int k = 0; k < 2 * grid.dim; ++k) edge_mass[k] = std::max(edge_mass[k], std::exp(log_survival) * now[k]);
}

void DensityState::start(const Grid& grid, const double* masses) {
  grid.pack(masses, state.data());
  if (!grid.absorbs()) return;
  const double* next = masses + grid.cells();
  grid.for_atoms([&](Index i, int, int, const Place&) { absorbed[i - grid.span] = *next++; });
  const double inside = std::accumulate(masses, masses + grid.cells(), 0.0);
  log_survival = std::log(inside);
  VectorMap cells(state.data(), grid.span);
  cells = inside > 0 ? Vector(cells / inside) : Vector::Unit(grid.span, 0);
}

void DensityState::transfer(Archive archive, const Grid& grid) {
  std::vector<double> cells(grid.cells()), atoms;
  grid.unpack(state.data(), 1, cells.data());
  archive("cells", cells);
  grid.pack(cells.data(), state.data());
  grid.for_atoms([&](Index i, int, int, const Place&) { atoms.push_back(absorbed[i - grid.span]); });
  archive("atoms", atoms);
  grid.for_atoms(
      [&, next = atoms.begin()](Index i, int, int, const Place&) mutable { absorbed[i - grid.span] = *next++; });
  archive("log_survival", log_survival);
  archive("spatial_error", spatial_error);
  archive("error_rate", error_rate);
  archive("explicit_steps", explicit_steps);
  archive("disturbed", disturbed);
  archive("smooth", smooth);
  archive("monotone", monotone);
  archive("disturbed_until", disturbed_until);
  archive("unwatched", unwatched);
  archive("unwatched_steps", unwatched_steps);
  chooser.transfer(archive.within("chooser"));
}

Stepper::Stepper(std::shared_ptr<const Plan> given, Params params)
    : plan(std::move(given)),
      generator(*plan, params),
      subgrid(*plan, params),
      work_(grid.size + kLanes),
      solver_(generator) {
  for (const ResetPlan& reset : plan->resets) resets.emplace_back(grid, reset, params);
  for (const auto& [event, formula] : plan->intensities) intensities_.emplace_back(grid, formula, params);
  if (!plan->fitness) return;
  selection.emplace(grid, plan->system, *plan->fitness, params);
  if (!moves() && selection->is_local() && !selection->depends_on_time()) selection->allow_lethal();
}

bool Stepper::depends_on_time() const {
  return generator.depends_on_time() || (selection && selection->depends_on_time()) ||
         std::ranges::any_of(intensities_, &Field::depends_on_time);
}

double Stepper::work() const {
  // A sweep, with its share of the sums and solves around it, and what it costs however small the grid.
  constexpr double kCellCost = 3, kSweepCost = 200;
  double sum = other_work_ + double(generator.sweeps) * (kSweepCost + kCellCost * double(grid.span * (grid.dim + 1)));
  for (const Reset& reset : resets) sum += reset.work;
  return sum;
}

bool Stepper::is_gone(const DensityState& density) const {
  return density.log_survival + (settings_.absorbs_growth ? density.log_growth : 0) < settings_.least_log_survival;
}

void Stepper::begin(const Settings& settings) {
  settings_ = settings;
  budget_ = {settings.tol, settings.span};
  implicit_order_ = std::clamp(int(std::round(-std::log10(settings.tol))), kLowestImplicitOrder, kHighestImplicitOrder);
}

void Stepper::advance(Team& team, DensityState& density, double t, double end, const double* inputs) {
  Run run{team, density, inputs, density.monotone ? Flux::monotone : Flux::central};
  if (end <= t) return;
  if (is_gone(density) || density.log_survival == -kInfinity) {
    team.monitor().poll(settings_.share * (end - t) / settings_.span);
  } else if (moves()) {
    mutate(run, t, end);
  } else if (selection) {
    select_only(run, t, end);
  }
  if (is_gone(density)) density.log_survival = -kInfinity;
}

void Stepper::fire(Team& team, DensityState& density, Index reset, double t, const double* inputs) {
  if (density.log_survival == -kInfinity) return;
  resets[reset].apply(density.state.data(), t, inputs, true, team.monitor());
  accept({team, density, inputs, Flux::monotone});
  density.disturb();
}

void Stepper::pull_back(Team& team, DensityState& function, double t, double end, const double* inputs) {
  if (end > t && moves()) mutate({team, function, inputs, Flux::adjoint}, -end, -t);
}

Scheme Stepper::explicit_scheme(const Run& run) const {
  if (run.flux == Flux::monotone) return Scheme::monotone;
  const bool is_fixed_sweep = !selection && intensities_.empty() && !generator.depends_on_time();
  return is_fixed_sweep ? Scheme::polynomial : Scheme::runge_kutta;
}

Stepper::Limits Stepper::limits(const Run& run, Scheme scheme, double t) {
  const Region region = scheme == Scheme::polynomial ? kPolynomialRegion
                        : scheme == Scheme::monotone ? kMonotoneRegion
                                                     : kRungeKuttaRegion;
  double stable = generator.stable_step(region), longest = settings_.longest_step;
  // A step must look at a changing model often enough to notice the change.
  if (depends_on_time()) longest = std::min(longest, settings_.span / 16);
  for (Field& intensity : intensities_) {
    intensity.update(run.team, run.flux == Flux::adjoint ? -t : t, run.inputs);
    stable = 1 / (1 / stable + 2 * ConstVectorMap(intensity.data(), grid.span).maxCoeff() / region.real);
  }
  if (!selection) return {stable, longest, 0};

  const double *masses = run.density.state.data(), *a = selection->rates(run.team, t, run.inputs, masses);
  const double mean = dot(run.team, a, masses, grid.span);
  Batch least = mean, most = mean;
  for (Index i = 0; i < grid.span; i += kLanes) {
    least = xsimd::min(least, load(a + i));
    most = xsimd::max(most, xsimd::select(load(masses + i) > 0.0, load(a + i), most));
  }
  const double advantage = xsimd::reduce_max(most) - mean;
  // A favoured tail may become the bulk, so its growth must be accurate although the L1 error cannot see it yet.
  const double foldings = std::min(1.0, 0.4 * std::pow(settings_.tol / 1e-6, 0.2));
  return {1 / (1 / stable + (mean - xsimd::reduce_min(least)) / region.real), std::min(longest, foldings / advantage),
          advantage};
}

SchemeChooser::Prospects Stepper::prospects(const Run& run, const Limits& limit, double left) {
  const Scheme scheme = explicit_scheme(run);
  const double room = std::min(limit.longest, left);
  const double faber = scheme == Scheme::polynomial ? faber_length(run, limit.stable, room) : 0;
  const double per_sweep = faber > 0 ? faber / FaberSeries(generator.outline(), faber).sweeps()
                                     : limit.stable / (scheme == Scheme::polynomial ? 16 : 10);
  const double implicit_sweeps = implicit_order_ * (implicit_order_ + 1) * (grid.dim == 1 ? 5 : 2.5);
  return {scheme, limit.stable, room, settings_.span, faber, per_sweep, implicit_sweeps};
}

StepError<double> Stepper::attempt(const Run& run, Scheme scheme, const Step& step) {
  // What little survives an absorbing wall needs fewer digits.
  const double survival = std::exp(run.density.log_survival), loosest = survival > 0 ? 1e-7 : 1e-3;
  double allowed = std::max(budget_.allowed(step.h), std::min(budget_.allowed(step.h) / survival, loosest));
  if (scheme == Scheme::monotone) allowed = std::max(allowed, kMonotoneStepError);
  Attempt made;
  if (scheme == Scheme::polynomial) {
    made = polynomial_step(run, step.h, allowed);
  } else if (scheme == Scheme::faber) {
    made = faber_step(run, step.h, allowed);
  } else if (scheme == Scheme::implicit) {
    made = implicit_step(run, step.from, step.h);
  } else {
    const Rate slope = [&](double time, const double* state, double* out) { rate(run, time, state, out); };
    const auto take =
        scheme == Scheme::monotone ? runge_kutta_step<tableau_id("shu_osher")> : runge_kutta_step<kDormandPrince>;
    made.order = take(run.team, slope, step.from, step.h, run.density.state.data(), work_);
    made.error = error_norm(run, work_[1].data());
  }
  const StepError<double> error{std::max(made.error, 0.0) / allowed, double(made.order)};
  if (scheme == Scheme::implicit && Controller<double>::factor(error) < 1.5)
    implicit_order_ = std::min(implicit_order_ + 1, kHighestImplicitOrder);
  return error;
}

void Stepper::mutate(Run run, double from, double to) {
  DensityState& density = run.density;
  const bool forward = run.flux != Flux::adjoint;
  generator.update(run.team, forward ? from : -from, run.inputs);
  if (forward && density.disturbed) inspect(run, from, 0);
  if (repeat_step(run, from, to)) return;

  Pacer pacer(run.team.monitor());
  Limits limit{};
  Scheme scheme{};
  const auto choose = [&](double t) {
    generator.update(run.team, forward ? t : -t, run.inputs);
    limit = limits(run, explicit_scheme(run), t);
    const SchemeChooser::Prospects ahead = prospects(run, limit, to - t);
    scheme = density.chooser.choose(ahead);
    if (scheme == Scheme::implicit) return limit.longest;
    return std::min(limit.longest, scheme == Scheme::faber ? ahead.faber : limit.stable);
  };
  const auto attempt_step = [&](const Step& step) {
    pacer.tick(20 * (selection ? selection->cost() : double(grid.span)));
    if (work() > settings_.most_work) throw NumericalError(step.from, "the grid needs more work than was allowed.");
    return attempt(run, scheme, step);
  };
  const auto accept_step = [&](const Step& step) {
    pacer.tick(0, settings_.share * step.h / settings_.span);
    ++budget_.spent;
    ++(scheme == Scheme::implicit ? density.implicit_steps : density.explicit_steps);
    density.state.swap(work_[0]);
    if (scheme == Scheme::monotone) other_work_ += 40 * double(grid.span * grid.dim);
    if (!forward) return true;
    accept(run);
    density.log_advantage += step.h * limit.advantage;
    density.unwatched += step.h;
    const bool is_due = --density.unwatched_steps < 0 || (step.to == to && density.unwatched > limit.stable / 2);
    if (is_due || scheme == Scheme::implicit || scheme == Scheme::faber)
      inspect(run, step.to, std::exchange(density.unwatched, 0));
    return !is_gone(density);
  };
  integrate(density.chooser.controller, from, to, kStepLimits, attempt_step, accept_step, choose);
}

void Stepper::accept(const Run& run) {
  DensityState& density = run.density;
  double *const masses = density.state.data(), *const atoms = masses + grid.span;
  const Index count = grid.size - grid.span;
  const double growth = std::exchange(masses[grid.size], 0);
  // Selection would amplify a negative tail, and a limiter is no use beside one.
  if (selection || run.flux == Flux::monotone || density.log_survival < -10) repair(run.team, grid, masses);
  const double left = total(run.team, masses, grid.span);
  if (count > 0) {
    const double log_scale = density.log_survival + (settings_.absorbs_growth ? density.log_growth : 0);
    const double whole = settings_.absorbs_growth ? 1 : left + total(run.team, atoms, count);
    add_scaled(run.team, density.absorbed.data(), density.absorbed.data(), std::exp(log_scale) / whole, atoms, count);
    std::fill_n(atoms, count, 0.0);
    density.log_survival += std::log(left / whole);
  }
  density.log_growth += growth;
  if (left > 0) scale(run.team, masses, grid.span, 1 / left);
}

void Stepper::inspect_subgrid(const Run& run, double t, double elapsed) {
  DensityState& density = run.density;
  density.age += elapsed;
  generator.update(run.team, t, run.inputs);
  subgrid.inspect(generator, density.state.data(), std::exp(density.log_survival), density.absorbed.data(), t,
                  density.age, settings_.span, run.inputs, run.team.monitor(), density.subgrid);
}

void Stepper::inspect(Run& run, double t, double elapsed) {
  DensityState& density = run.density;
  inspect_subgrid(run, t, elapsed);
  const double weight = std::exp(density.log_survival);
  bool rough = false, smooth = true, sharpens = density.disturbed;
  std::array<Resolution, kMostAxes> along;
  double mixing = 0;
  for (int k = 0; k < grid.dim; ++k) {
    along[k] = resolution(run.team, generator, density.state.data(), k);
    mixing += along[k].healing_rate / grid.dim;
  }
  for (int k = 0; k < grid.dim; ++k) {
    const Resolution& found = along[k];
    // Diffusion alone rings only briefly, at a jump that was put there from outside. A kink that it keeps up is benign.
    const bool recent = density.disturbed || density.explicit_steps < density.disturbed_until;
    // Limited fluxes would smear the true jump at an interface, and so change the ratio of its two sides.
    const double any_roughness = plan->has_interface ? found.lasting_roughness : found.roughness;
    const double roughness = recent ? any_roughness : found.lasting_roughness;
    rough |= roughness > kRough && found.unresolved > 1e-6;
    smooth &= (roughness < kSmooth && found.lasting_roughness < kSmoothFront) || found.unresolved < 1e-7;

    // Along an axis with little noise of its own, errors are mixed away by the others.
    const double healed = std::max(found.healing_rate, mixing) * elapsed;
    double& error = density.spatial_error[k];
    // The rate is taken to have changed exponentially since the last look.
    const double before = std::exchange(density.error_rate[k], found.error_rate);
    const double fall = before > 0 && found.error_rate > 0 ? std::log(before / found.error_rate) : 0;
    const auto added = [&](double decay) {
      const double lean = std::clamp(fall, -2.0, 10.0) - decay;
      return weight * found.error_rate * elapsed * (std::abs(lean) > 1e-9 ? std::expm1(lean) / lean : 1);
    };
    sharpens |= fall < -1;
    error = error * std::exp(-healed) + added(healed);
    // Limited fluxes are of low order, so they may lose whatever is unresolved.
    density.truncation[k] = std::max(density.truncation[k] + added(0), rough * weight * found.unresolved);
    // A limited jump smears to a few cells and then stops getting worse.
    if (density.monotone) error = std::min(error, 10 * weight * found.unresolved);
  }
  if (std::exchange(density.disturbed, false)) {
    density.disturbed_until = density.explicit_steps + 40;
    density.monotone = false;
    density.chooser.restart();
  }
  // A density far from rough cannot become so within a few explicit steps, unless it is being squeezed fast.
  density.smooth = std::ranges::max(along, {}, &Resolution::roughness).roughness < kSmooth;
  density.unwatched_steps = density.smooth && !sharpens ? 3 : 0;
  density.monotone = density.monotone ? !smooth : rough;
  if (elapsed > 0) density.note_edges(grid);
  run.flux = density.monotone ? Flux::monotone : Flux::central;
}

}  // namespace driftwell::density
