#include "filters/cloud.hpp"

#include <numeric>

#include "paths/step_rule.hpp"
#include "paths/walls.hpp"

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
  // Probes see little of a wall's error, so it takes the scheme whose bridge has none.
  if (terms.noises() > 0 && !has_dt && Walls(terms).draws() > 0) return method_named("ri6");
  const bool timeless = !terms.system.drift.uses(Arg::time);  // else they must look at the probes' times
  if (terms.noises() > 0 && terms.is_additive() && (has_dt || timeless)) return method_named("heun");
  return terms.noises() > 0 && has_dt ? method_named("euler") : probe_method(terms);
}

}  // namespace

Cloud::Cloud(const FilterSetup& setup, Index size)
    : system_(setup.system), dt_(setup.dt), size_(size), carrier_(*system_, dt_), implicit_([system = system_] {
        Terms terms(*system);
        return BlockStepper::compile(step_function(terms, method_named("implicit_ri6")));
      }) {
  Terms terms(*system_);
  const Index dim = system_->dim();
  const Method method = points_method(terms, std::isfinite(dt_));
  const Exprs normals = terms.graph.variables(normals_per_step(terms, method));
  const Expr h = terms.graph.variable();
  const Exprs next = step(terms, method, terms.x, terms.t, h, normals);
  const bool is_guarded = !std::isfinite(dt_) && terms.noises() > 0 && can_be_judged(*system_);
  const Exprs guarded = is_guarded ? lost_at_poles(terms, next) : next;
  has_poles_ = guarded[0].id != next[0].id;
  const Tape tape = BlockStepper::compile(terms.function(guarded, {.step = {h}, .draws = normals}));
  // The width decides which draws a point gets, so it must not hang on the instruction set or on details of the tape.
  const Index width = std::min<Index>(round_up(size, kMostLanes), dim <= 2 ? 128 : dim <= 6 ? 64 : 32);
  Mover& mover = movers_.emplace_back(Mover{{tape, width}, {}, {}});
  if (const Walls walls(terms); walls.needs_showing())
    mover.showing.emplace(Tape(terms.function(walls.shown(terms.x, terms.t))), width);
  cost_ = mover.stepper.cost() + double(dim);
  lanes_ = std::gcd(width, kStreamLanes);
  if (carrier_.moves()) cost_ += 50;
  if (std::isfinite(dt_) || carrier_.moves()) return;
  if (terms.noises() > 0) probes_.emplace(*system_, probe_method(terms), std::min(size, kProbes), 3e-3, kInfinity);
  if (terms.noises() == 0) flows_.emplace_back(*system_, std::nullopt, std::min(size, width), 1e-4, kInfinity);
}

void Cloud::start(Params params, const Start& prior, std::uint64_t seed) {
  params_.assign(params.begin(), params.end());
  movers_[0].stepper.machine.load(params);
  if (movers_[0].showing) movers_[0].showing->load(params);
  carrier_.start(params, seed_ = seed);
  if (probes_) probes_->load(params);
  if (!flows_.empty()) {
    flows_[0].load(params);
    flows_.resize(groups(), flows_[0]);
  }
  const Index dim = system_->dim();
  points.resize(size_, dim);
  for (Index first = 0; first < size_; first += kGroup) {
    streams_.emplace_back(Normals(lanes_), -1);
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

void Cloud::transfer(Archive archive) {
  archive("points", points);
  archive("round", round_);
  carrier_.transfer(archive.within("carrier"));
  if (probes_) probes_->transfer(archive.within("probes"));
  for (Index group = 0; group < std::ssize(flows_); ++group) flows_[group].transfer(archive.within("flow", group));
}

Guide::Move Cloud::last_move() const {
  Terms own(*system_);
  const Jumps& jumps = system_->jumps;
  const Method method = points_method(own, std::isfinite(dt_));
  const bool is_plain = jumps.step ? !jumps.step->uses(Arg::draws) && !jumps.are_unscheduled() : !carrier_.moves();
  const Index normals = !is_plain ? 0 : jumps.step ? own.noises() : normals_per_step(own, method);
  return {normals, 0, 2 + system_->count(Arg::inputs),
          [method](Terms& terms, const Exprs& draws, const Exprs&, const Exprs& shared) {
            Terms inner(terms.system);
            const Exprs normals = inner.graph.variables(std::ssize(draws));
            const Expr h = inner.graph.variable();
            const auto& map = terms.system.jumps.step;
            const Exprs next =
                map ? inner.call(*map, inner.x, inner.t) + inner.noise(inner.x, inner.t, normals)
                    : Walls(inner).shown(step(inner, method, inner.x, inner.t, h, sqrt(h) * normals), inner.t + h);
            const Function function = inner.function(inner.confined(next), {.step = {h}, .draws = normals});
            return terms.call(
                function, terms.x, shared[0],
                {.step = {shared[1]}, .inputs = slice(shared, 2, std::ssize(shared) - 2), .draws = draws});
          }};
}

Normals& Cloud::stream(Index group) {
  auto& [normals, round] = streams_[group];
  if (std::exchange(round, round_) != round_)
    normals.restart_lightly({derived_seed(~seed_, round_), Purpose::filter_process}, group * kGroup);
  return normals;
}

void Cloud::draw(Index group, Index rows, Index columns, Matrix& normals) {
  Vector flat(round_up(rows * columns, lanes_));
  stream(group).fill(flat.data(), flat.size() / lanes_);
  normals = Eigen::Map<Matrix>(flat.data(), rows, columns);
}

void Cloud::confine(MatrixRef some) const {
  for (Index k = 0; k < points.cols(); ++k) {
    const double lower = system_->lower[k], upper = system_->upper[k];
    if (lower == -kInfinity && upper == kInfinity) continue;
    for (double& x : some.col(k)) x = std::clamp(x, lower, upper);
  }
}

void Cloud::flow(double from, double to, const double* u, Context context) {
  const Vector spreads = 0.5 * (points.colwise().maxCoeff() - points.colwise().minCoeff());
  for_groups(context.team, [&](Index group, Index first, Index count, Index worker) {
    Integrator& flow = flows_[group];
    flow.cloud_spreads = spreads;
    Pacer own(context.team.monitor());
    for (Index done = 0, width = flow.points().rows(); done < count; done += width) {
      auto some = points.middleRows(first + done, std::min(width, count - done));
      flow.points().topRows(some.rows()) = some;
      flow.points().bottomRows(width - some.rows()).rowwise() = some.row(0);
      flow.run(from, to, u, worker ? own : context.pacer);
      some = flow.points().topRows(some.rows());
    }
  });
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
  probes_->run(from, to, u, context.pacer, &steps_);
}

void Cloud::move_block(Mover& mover, Index group, Index first, Index count, double from, double to, Pacer& pacer) {
  Machine* machine = &mover.stepper.machine;
  const Index width = machine->width(), dim = points.cols();
  const auto hand_to = [&](Machine& next) {
    if (&next != machine) std::copy_n(machine->argument(Arg::state), dim * width, next.argument(Arg::state));
    machine = &next;
  };
  for (Index k = 0; k < dim; ++k) {
    double* const row = machine->argument(Arg::state, k);
    std::fill(std::copy_n(&points(first, k), count, row), row + width, points(first, k));
  }
  machine->set_live(count);
  for (const Integrator::Taken& taken : steps_) {
    BlockStepper& stepper = taken.is_implicit ? *mover.implicit : mover.stepper;
    hand_to(stepper.machine);
    const bool keeps = !last_step.empty() && &taken == &steps_.back();
    stepper.advance(std::exchange(from, taken.end), taken.end, taken.parts, stream(group), pacer);
    // The rows of the results now hold the state from before the last step.
    for (Index k = 0; keeps && k < dim; ++k) std::copy_n(machine->result(k), count, &before_last_step(first, k));
  }
  const double* states = machine->argument(Arg::state);
  if (mover.showing) {
    hand_to(*mover.showing);
    machine->set(Arg::time, to);
    machine->run();
    states = machine->result(0);
  }
  for (Index k = 0; k < dim; ++k) std::copy_n(states + k * width, count, &points(first, k));
}

bool Cloud::move(double from, double to, const double* u, Context context) {
  next_round();
  last_step.clear();
  const auto note_last_step = [&](double h) {
    last_step = {to - h, h};
    last_step.insert(last_step.end(), u, u + system_->count(Arg::inputs));
  };
  if (const double period = system_->jumps.period; keeps_last_step && system_->jumps.step) {
    if (to - from > 1.5 * period) carrier_.move(points, std::exchange(from, to - period), to - period, u, context);
    before_last_step = points;
    if (points.allFinite()) note_last_step(period);
  }
  if (carrier_.moves() || !flows_.empty()) {
    carrier_.moves() ? carrier_.move(points, from, to, u, context) : flow(from, to, u, context);
    return points.allFinite();
  }
  if (has_poles_) before_ = points;
  if (probes_) run_probes(from, to, u, context);
  if (!probes_) steps_ = {{to, false, step_count(to - from, dt_)}};
  if (keeps_last_step && !steps_.back().is_implicit) {
    before_last_step.resize(points.rows(), points.cols());
    note_last_step((to - (steps_.size() > 1 ? steps_.end()[-2].end : from)) / double(steps_.back().parts));
  }
  const Index width = movers_[0].stepper.machine.width();
  const bool is_stiff = std::ranges::any_of(steps_, &Integrator::Taken::is_implicit);
  movers_.resize(std::max<Index>(context.team.size(), std::ssize(movers_)), movers_[0]);
  for (auto& [stepper, implicit, showing] : movers_) {
    if (is_stiff && !implicit) implicit.emplace(*implicit_, width).machine.load(params_);
    if (showing) showing->set(Arg::inputs, u);
    for (BlockStepper* each : {&stepper, implicit ? &*implicit : &stepper}) {
      each->machine.set(Arg::inputs, u);
      each->forget_step();
    }
  }
  std::atomic<bool> finite = true;
  for_groups(context.team, [&](Index group, Index first, Index count, Index worker) {
    Pacer own(context.team.monitor());
    for (Index done = 0; done < count; done += width)
      move_block(movers_[worker], group, first + done, std::min(width, count - done), from, to,
                 worker ? own : context.pacer);
    confine(points.middleRows(first, count));
    if (!std::isfinite(points.middleRows(first, count).sum())) finite = false;
  });
  if (finite || !has_poles_) return finite;
  points = before_;
  carrier_.take_own_steps();
  return move(from, to, u, context);
}

}  // namespace driftwell
