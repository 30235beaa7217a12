#include "paths/passage.hpp"
#include "paths/recorders.hpp"
#include "paths/white.hpp"
#include "stepping/integrate.hpp"

namespace driftwell {
namespace {

/// A step this short, beside the clock, is taken whatever the rule says.
constexpr double kShortestOwnStep = 1e-13;
/// The horizon is at most this share of the run, so that the factor always refines the steps.
constexpr double kLongestHorizon = 0.125;
constexpr double kOrderOfExcess = 2;

class OwnStepper : public Stepper {
 public:
  OwnStepper(const WhitePlan& plan, const Ensemble& ensemble, const OwnSteps& setting, Index width)
      : plan_(plan),
        ensemble_(ensemble),
        timeline_(ensemble.timeline),
        dim_(plan.tape.layout.count(Arg::state)),
        width_(width),
        budget_(setting.budget),
        longest_(setting.factor * kLongestHorizon * timeline_.span()),
        shortest_(kShortestOwnStep *
                  std::max({std::abs(timeline_.knots[0]), std::abs(timeline_.knots.back()), timeline_.span()})),
        machine_(plan.tape, width),
        normals_(width),
        controllers_(width / kLanes),
        attempts_(width) {
    machine_.load(ensemble.params);
    std::vector<double> data{setting.factor};
    for (const auto* part : {&setting.spreads, &setting.centres}) data.insert(data.end(), part->begin(), part->end());
    expect(std::ssize(data) == machine_.count(Arg::data) && width % kLanes == 0, "a spread and a centre a state");
    machine_.set(Arg::data, data.data());
    if (plan.landing) passage_.emplace(*plan.landing, ensemble, width);
  }

  double* state() override { return machine_.argument(Arg::state); }

  void restart(Block& block) override {
    normals_.restart(ensemble_.key(Purpose::process), block.paths);
    for (Controller<Batch>& controller : controllers_) controller.proposal = kInfinity;
    std::ranges::fill(attempts_, 0.0);
    spread_start(plan_, block, state());
    if (passage_) passage_->restart(block, state());
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const Index inputs = timeline_.inputs.cols();
    const bool switches = knot == 0 || !std::equal(timeline_.inputs_at(knot - 1),
                                                   timeline_.inputs_at(knot - 1) + inputs, timeline_.inputs_at(knot));
    from_ = timeline_.knots[knot];
    length_ = timeline_.knots[knot + 1] - from_;
    // Breakpoints set a switch between two knots that differ by rounding alone.
    if (switches || length_ < shortest_ || !timeline_.due_at(knot).empty()) changed_ = from_;
    if (switches) {
      hold(machine_, timeline_, knot, block);
      machine_.prepare();
    }
    knot_ = knot;
    block_ = &block;
    pacer_ = &pacer;
    integrate_lanes(std::span(controllers_), length_, *this);
    pacer.tick(0, share);
  }

  // What the adaptive loop asks of a solver.

  Mask running(Index k) const { return load(&block_->running[k * kLanes]) > 0.0; }
  Batch longest(Index k) const {
    return xsimd::max(xsimd::min(controllers_[k].proposal, Batch(longest_)), Batch(shortest_));
  }

  void attempt() {
    double* const step = machine_.argument(Arg::step);
    for (Index i = 0; i < width_; i += kLanes) {
      const Controller<Batch>& controller = controllers_[i / kLanes];
      store(machine_.argument(Arg::time) + i, from_ + controller.elapsed);
      store(step + i, controller.h);
      store(step + width_ + i, length_ - controller.elapsed);
      store(step + 2 * width_ + i, (from_ - changed_) + controller.elapsed);
      const Batch attempts = load(&attempts_[i]) + xsimd::select(controller.h > 0.0, Batch(1.0), Batch(0.0));
      store(&attempts_[i], attempts);
      if (const Mask over = attempts > budget_; xsimd::any(over)) {
        const int lane = std::countr_zero(over.mask());
        const double reached = from_ - timeline_.knots[0] + controller.elapsed.get(lane), span = timeline_.span();
        throw OverBudget{budget_ * span / reached, budget_ + (span - reached) / controller.h.get(lane)};
      }
      block_->steps += std::popcount((controller.h > 0.0).mask());
    }
    normals_.fill_where(machine_.argument(Arg::draws), machine_.count(Arg::draws), step);
    machine_.run();
    pacer_->tick(double(width_) * plan_.tape.cost);
  }

  StepError<Batch> error(Index k) { return {load(machine_.result(dim_) + k * kLanes), kOrderOfExcess}; }

  Mask settle(Index k, Mask accurate) {
    const Index first = k * kLanes;
    const Batch h = controllers_[k].h;
    const Mask accepted = accurate | ((h > 0.0) & (h <= 1.001 * shortest_));
    for (Index row = 0; row < WhitePlan::kRuleRows; ++row) {
      const Mask refused = (h > 0.0) & (load(machine_.result(dim_ + row) + first) > 1.0);
      if (xsimd::none(refused)) continue;
      double& shortest = row == 0 ? block_->refused.any : block_->refused.hiding;
      shortest = std::min(shortest, xsimd::reduce_min(xsimd::select(refused, h, Batch(kInfinity))));
    }
    if (passage_) {
      passage_->inspect(*block_, knot_, first, accepted, from_ + controllers_[k].elapsed, h, state(),
                        machine_.result(0), machine_.result(dim_ + WhitePlan::kRuleRows));
    }
    Mask finite(true);
    for (Index at = first; at < dim_ * width_; at += width_) {
      const Batch next = xsimd::select(accepted, load(machine_.result(0) + at), load(state() + at));
      finite = finite & (xsimd::abs(next) < kInfinity);
      store(state() + at, next);
    }
    for (auto lost = (running(k) & ~finite).mask(); lost; lost &= lost - 1)
      block_->end(first + std::countr_zero(lost), from_ + controllers_[k].elapsed.get(std::countr_zero(lost)), nullptr);
    if (plan_.stops && !passage_) end_spent(plan_, *block_, state(), from_);
    return accepted;
  }

 private:
  const WhitePlan& plan_;
  const Ensemble& ensemble_;
  const Timeline& timeline_;
  const Index dim_, width_;
  const double budget_, longest_, shortest_;
  Machine machine_;
  Normals normals_;
  std::optional<Passage> passage_;
  Aligned<Controller<Batch>> controllers_;
  Buffer attempts_;
  /// The interval under way, and when the model last changed abruptly.
  Index knot_ = 0;
  double from_ = 0, length_ = 0, changed_ = 0;
  Block* block_ = nullptr;
  Pacer* pacer_ = nullptr;
};

}  // namespace

Scheme own_scheme(const WhitePlan& plan, const Ensemble& ensemble, const OwnSteps& setting) {
  const double steps = 4 / (setting.factor * kLongestHorizon) + double(ensemble.timeline.size());
  // A block takes as many steps as its slowest path.
  return {.dim = plan.tape.layout.count(Arg::state),
          .width = std::min<Index>(plan.tape.block_width(), 32),
          .cost = steps * plan.tape.cost,
          .make = [&plan, &ensemble,
                   setting](Index lanes) { return std::make_unique<OwnStepper>(plan, ensemble, setting, lanes); },
          .narrowest = kLanes,
          .showing = plan.showing ? &*plan.showing : nullptr,
          .events = plan.events,
          .copies = plan.parts > 1 ? WhitePlan::kCopies : 1};
}

}  // namespace driftwell
