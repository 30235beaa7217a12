#include "paths/white.hpp"

#include "paths/passage.hpp"
#include "paths/recorders.hpp"

namespace driftwell {
namespace {

/// A step of (state, normals, t, h, u), and how to drive it. Coloured signals come last in u, as their means over the
/// step. After u, a pilot takes their means over its second half step, and a stop their values before and after.
struct WhitePlan {
  Tape tape;
  Index dim, normals;
  bool uses_time;
  double dt;
  Purpose purpose;
  /// How many copies of the start the state begins with; zeros follow.
  Index copies = 1;
  std::optional<Tape> landing = {};
  Increments increments = {};
  /// The model's noises, and which of them the normals stand for.
  Index noises = 0;
  std::vector<Index> active = {};

  WhitePlan(const Function& step, Index dim, Index held, double dt, Purpose purpose)
      : tape(step, held + 1),
        dim(dim),
        normals(step.arguments - dim - held - 2),
        uses_time(step.uses(dim + normals)),
        dt(dt),
        purpose(purpose) {}

  double step_cost() const { return tape.cost + double(normals); }
};

class WhiteStepper : public Stepper {
 public:
  WhiteStepper(std::shared_ptr<const WhitePlan> plan, const Ensemble& ensemble, Index width)
      : plan_(std::move(plan)),
        ensemble_(ensemble),
        machine_(plan_->tape, width, plan_->dim),
        normals_(width),
        signals_(ensemble.signals, width),
        step_cost_(plan_->step_cost() + ensemble.signals.cost(std::min(plan_->dt, ensemble.timeline.span()), 1)),
        stride_(Index(std::clamp(5e4 / (step_cost_ * double(width)), 1.0, 1024.0))) {
    if (plan_->landing) passage_.emplace(*plan_->landing, ensemble.timeline, ensemble.seed, width);
  }

  double* state() override { return machine_.argument(0); }

  void restart(Block& block) override {
    normals_.restart({ensemble_.seed, plan_->purpose}, block.paths);
    signals_.restart(ensemble_.seed, block.paths, ensemble_.timeline.knots[0], block.signals.data());
    machine_.set_live(block.live);
    taken_ = 0;
    prepared_for_ = kNaN;
    const Index size = ensemble_.start.dim() * block.width;
    for (Index at = size; at < plan_->dim * block.width; ++at)
      state()[at] = at < plan_->copies * size ? state()[at - size] : 0;
    if (passage_) passage_->restart(block, state());
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const WhitePlan& plan = *plan_;
    const Timeline& timeline = ensemble_.timeline;
    const double from = timeline.knots[knot], span = timeline.knots[knot + 1] - from;
    const Index steps = step_count(span, plan.dt), time = plan.dim + plan.normals;
    if (steps == 0) return;
    const double h = steps == 1 ? span : span / double(steps);
    if (std::exchange(prepared_for_, h) != h || timeline.inputs.cols() > 0) {
      machine_.set(time + 1, h);
      hold(machine_, time + 2, timeline, knot, block);
      machine_.prepare();
    }
    double* const draws = machine_.argument(plan.dim);
    const double deviation = std::sqrt(h);
    const bool coloured = !block.signals.empty();
    const auto is_needed = [&] { return block.remaining > 0 || block.shows_signals; };
    for (Index k = 0; k < steps && is_needed();) {
      const Index count = std::min(stride_, steps - k);
      if (count > 1 && is_alone()) {
        run_alone(count, from, k, h);
      } else {
        for (Index i = k; i < k + count && is_needed(); ++i) {
          const double now = from + double(i) * h;
          normals_.fill(draws, plan.normals, deviation);
          if (plan.increments.values) take_increments(block, draws);
          if (plan.uses_time) machine_.set(time, now);
          if (coloured) take_signals(block, now, h);
          machine_.advance();
          if (passage_) passage_->inspect(block, knot, now, h, machine_.result(0), state(), machine_.result(plan.dim));
        }
      }
      k += count;
      if (k < steps) block.check(state(), from + double(k) * h);
      pacer.tick(double(count * block.width) * step_cost_,
                 count == steps ? share : share * double(count) / double(steps));
    }
  }

  std::span<const double> run_ahead(Index knot, Pacer& pacer, double share) override {
    const Timeline& timeline = ensemble_.timeline;
    // The first knot goes through `advance`, which sets the held values.
    if (!is_alone() || timeline.inputs.cols() > 0 || std::isnan(prepared_for_)) return {};
    const double* const times = &timeline.knots[knot];
    const Index most = std::min(stride_, timeline.size() - 1 - knot), dim = plan_->dim, normals = plan_->normals;
    Index count = 0;
    while (count < most && step_count(times[count + 1] - times[count], plan_->dt) == 1) ++count;
    if (count < 2) return {};

    ahead_.resize(stride_ * normals);
    passed_.resize((stride_ + 1) * dim);
    normals_.fill(ahead_.data(), count * normals);
    double* const draws = machine_.argument(dim);
    const std::array<const double*, 2> states{machine_.argument(0), machine_.result(0)};
    machine_.advance(count, [=, this, ahead = ahead_.data(), passed = passed_.data()](Index i) {
      const double h = times[i + 1] - times[i], deviation = std::sqrt(h);
      for (Index k = 0; k < dim; ++k) put(passed + i * dim + k, states[i % 2][k]);
      for (Index k = 0; k < normals; ++k) put(draws + k, deviation * ahead[i * normals + k]);
      draws[normals] = times[i];
      draws[normals + 1] = h;
      machine_.prepare();
    });
    std::copy_n(state(), dim, &passed_[count * dim]);
    prepared_for_ = draws[normals + 1];
    pacer.tick(double(count) * (step_cost_ + 10), share * (times[count] - times[0]));
    return {&passed_[dim], std::size_t(count * dim)};
  }

 private:
  bool is_alone() const {
    return machine_.width() == 1 && !passage_ && !plan_->increments.values && ensemble_.signals.rows() == 0;
  }
  /// Keeps a short loop from becoming a call to memmove, or a vector that the scalar kernels cannot forward to.
  static void put(volatile double* to, double value) { *to = value; }

  /// One path spends more on bookkeeping than on arithmetic, so it draws ahead and keeps its loop bare.
  void run_alone(Index count, double from, Index first, double h) {
    const Index normals = plan_->normals;
    ahead_.resize(stride_ * normals);
    normals_.fill(ahead_.data(), count * normals, std::sqrt(h));
    double* const draws = machine_.argument(plan_->dim);
    machine_.advance(count, [=, ahead = ahead_.data()](Index i) {
      for (Index k = 0; k < normals; ++k) put(draws + k, ahead[i * normals + k]);
      draws[normals] = from + double(first + i) * h;
    });
  }

  void take_signals(Block& block, double now, double h) {
    const Index size = std::ssize(block.signals), sets = plan_->copies > 1 ? 2 : passage_ ? 3 : 1;
    double* const means = machine_.argument(plan_->tape.arguments - 1) + block.width - sets * size;
    if (passage_) std::ranges::copy(block.signals, means + size);
    if (plan_->copies > 1) {
      signals_.advance(now, h / 2, means, block.signals.data());
      signals_.advance(now + h / 2, h / 2, means + size, block.signals.data());
    } else {
      signals_.advance(now, h, means, block.signals.data());
    }
    if (passage_) std::ranges::copy(block.signals, means + 2 * size);
    machine_.prepare();
  }

  /// Replaces the draws by the user's. An area keeps as much of its own draw as the increments leave undecided.
  void take_increments(const Block& block, double* draws) {
    const auto& [values, length, parts] = plan_->increments;
    const Index count = std::ssize(plan_->active), width = block.width;
    for (Index i = 0; i < width; ++i) {
      const double* first = values + ((Index(block.paths[i]) - ensemble_.first) * length + taken_) * plan_->noises;
      for (Index k = 0; k < count; ++k) {
        double sum = 0, tilt = 0;
        for (Index part = 0; part < parts; ++part) {
          const double increment = first[part * plan_->noises + plan_->active[k]];
          sum += increment;
          tilt += increment * double(parts - 1 - 2 * part);
        }
        draws[k * width + i] = sum;
        if (plan_->normals == count) continue;
        double& area = draws[(count + k) * width + i];
        area = (area + tilt * std::sqrt(3.0)) / double(parts);
      }
    }
    taken_ += parts;
  }

  std::shared_ptr<const WhitePlan> plan_;
  const Ensemble& ensemble_;
  Machine machine_;
  Normals normals_;
  Signals signals_;
  Buffer ahead_, passed_;
  std::optional<Passage> passage_;
  double step_cost_;
  /// Steps between looks for failed paths and for Ctrl-C.
  Index stride_;
  Index taken_ = 0;
  double prepared_for_ = kNaN;
};

Scheme scheme_of(const std::shared_ptr<const WhitePlan>& plan, const Ensemble& ensemble) {
  // A block runs until its last path stops, so narrow ones waste less.
  const Index width = plan->landing ? std::min<Index>(plan->tape.block_width(), 32) : plan->tape.block_width();
  const double span = ensemble.timeline.span(), steps = span / plan->dt + double(ensemble.timeline.size());
  return {plan->dim, ensemble.signals.narrowed(width), plan->step_cost() * steps + ensemble.signals.cost(span, steps),
          [plan, &ensemble](Index lanes) { return std::make_unique<WhiteStepper>(plan, ensemble, lanes); }};
}

/// u with other coloured signals.
Exprs with_signals(const Terms& terms, const Exprs& signals) {
  return join({slice(terms.u, 0, std::ssize(terms.u) - std::ssize(signals)), signals});
}

}  // namespace

Index total_steps(const Timeline& timeline, double dt) {
  Index steps = 0;
  for (Index k = 1; k < timeline.size(); ++k) steps += step_count(timeline.knots[k] - timeline.knots[k - 1], dt);
  return steps;
}

Scheme white_scheme(const System& system, const Ensemble& ensemble, Method method, double dt,
                    const std::optional<Function>& stop, Increments increments) {
  Terms terms(system);
  const Exprs normals = terms.graph.variables(normals_per_step(terms, method));
  const Expr h = terms.graph.variable();
  Exprs results = step(terms, method, terms.x, terms.t, h, normals);
  const Index signal_count = stop ? ensemble.signals.rows() : 0;
  const Exprs before = terms.graph.variables(signal_count), after = terms.graph.variables(signal_count);
  if (stop)
    results = join({results, Passage::rows(terms, *stop, results,
                                           terms.confined(free_step(terms, method, terms.x, terms.t, h, normals)), h,
                                           with_signals(terms, before), with_signals(terms, after))});
  const Function function(join({terms.x, normals, {terms.t, h}, terms.u, before, after}), results);
  const auto plan =
      std::make_shared<WhitePlan>(function, system.dim(), system.held() + 2 * signal_count, dt, Purpose::process);
  if (stop) plan->landing = Passage::landing(terms, *stop);
  plan->increments = increments;
  plan->noises = system.noises();
  plan->active = terms.active_noises();
  return scheme_of(plan, ensemble);
}

Scheme pilot_scheme(const System& system, const Ensemble& ensemble, Method method, double dt,
                    const std::optional<Function>& stop) {
  constexpr double kPull = 1.0 / 48;
  Terms terms(system);
  Graph& graph = terms.graph;
  const Index normals = normals_per_step(terms, method);
  const Exprs fine = terms.x, coarse = graph.variables(system.dim()), drawn = graph.variables(system.dim());
  const Exprs early = graph.variables(normals), late = graph.variables(normals);
  const Expr t = terms.t, h = graph.variable(), half = 0.5 * h, stopped = graph.variable(), lived = graph.variable();

  const Exprs whole = joined_normals(terms, method, fine, h, early, late);
  const Index signal_count = ensemble.signals.rows();
  const Exprs later = graph.variables(signal_count);
  const Exprs mean = with_signals(terms, 0.5 * (slice(terms.u, system.held() - signal_count, signal_count) + later));
  const Function one_step = step_function(terms, method);
  const auto whole_step = [&](const Exprs& state) { return one_step(join({state, whole, {t, h}, mean})); };
  const Exprs middle = one_step(join({fine, std::sqrt(0.5) * early, {t, half}, terms.u}));
  const Exprs exact = one_step(join({middle, std::sqrt(0.5) * late, {t + half, half}, with_signals(terms, later)}));
  Expr ends = stopped;
  if (stop) {
    const Expr crosses =
        (terms.call(*stop, fine, t)[0] < graph.zero()) * (1.0 - (terms.call(*stop, exact, t + h)[0] < graph.zero()));
    ends = max(stopped, crosses);
  }
  const Exprs before = join({fine, coarse, drawn});
  Exprs after = join({exact, whole_step(coarse), kPull * exact + (1 - kPull) * whole_step(drawn)});
  for (std::size_t k = 0; stop && k < after.size(); ++k) after[k] = where(stopped, before[k], after[k]);
  const Function function(join({before, {stopped, lived}, early, late, {t, h}, terms.u, later}),
                          join({after, {ends, where(stopped, lived, lived + h)}}));
  const auto plan =
      std::make_shared<WhitePlan>(function, function.results(), system.held() + signal_count, dt, Purpose::pilot);
  plan->copies = 3;
  return scheme_of(plan, ensemble);
}

}  // namespace driftwell
