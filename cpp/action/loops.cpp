#include "action/loops.hpp"

namespace driftwell {
namespace {

constexpr Index kAgentsAtOnce = 32;

Function senses_of(const System& world, const Function& reflex) {
  Terms terms(world);
  const Arguments more{.step = terms.graph.variables(1), .draws = terms.graph.variables(world.obs_noises())};
  Exprs errors = terms.call(world.obs_noise, terms.x, terms.t, {.draws = more.draws});
  // White errors have no value where no interval ends, which 0 / 0 marks as missing.
  if (world.obs_white) errors = sqrt(more.step[0]) / more.step[0] * errors;
  const Exprs own = slice(terms.arguments.params, 0, reflex.count(Arg::params));
  const Exprs slopes = reflex(terms.graph, {.state = slice(terms.x, 0, reflex.count(Arg::state)),
                                            .time = {terms.t},
                                            .inputs = terms.arguments.inputs,
                                            .params = own});
  return terms.function(join({terms.call(world.observe, terms.x, terms.t) + errors, slopes}), more);
}

}  // namespace

ClosedLoops::ClosedLoops(const FilterSetup& world, const Function& reflex, const AgentEquations& agent, Index actions,
                         Index paths)
    : system_(world.system), dim_(world.dim), actions_(actions), cloud_(world, paths) {
  const Index width = paths == 1 ? 1 : std::min(round_up(paths, kMostLanes), kAgentsAtOnce);
  members_.push_back({Agent(agent, width), Machine(Tape(senses_of(*system_, reflex)), width)});
  if (world.dt == kInfinity && system_->depends_on_time())
    breakpoints_.emplace(*system_, std::nullopt, Breakpoints::kFineWidth);
}

void ClosedLoops::take_row(Index row, Index rows, double time, double interval, const double* inputs,
                           const Records& records, Team& team) {
  using Rows = Eigen::Map<Matrix>;
  const auto record = [&](double* array, Index first, ConstMatrixRef values) {
    for (Index i = 0; i < values.rows(); ++i)
      VectorMap(array + ((first + i) * rows + row) * values.cols(), values.cols()) = values.row(i);
  };
  cloud_.next_round();
  team.for_each(cloud_.groups(), [&](Index group, Index worker) {
    auto& [agent, senses] = members_[worker];
    const Index width = agent.width(), start = group * Cloud::kGroup;
    const Index size = std::min(Cloud::kGroup, paths() - start);
    Pacer pacer(team.monitor());
    Matrix normals;
    cloud_.draw(group, size, system_->obs_noises(), normals);
    senses.set(Arg::time, time);
    senses.set(Arg::step, interval);
    senses.set(Arg::inputs, inputs);
    for (Index done = 0; done < size; done += width) {
      const Index first = start + done, count = std::min(width, size - done);
      auto points = cloud_.points.middleRows(first, count);
      auto memories = memories_.middleRows(first, count);
      Rows(senses.argument(Arg::state), width, points.cols()).topRows(count) = points;
      Rows(senses.argument(Arg::draws), width, normals.cols()).topRows(count) = normals.middleRows(done, count);
      senses.set_live(count);
      senses.run();
      const Rows sensed(senses.result(0), width, agent.count(Arg::data));
      if (!agent.update(memories, sensed.topRows(count), time, interval, inputs, pacer))
        throw NumericalError(time, "an agent's belief left the finite numbers. Lower its gain, or sample more often.");
      points.middleCols(dim_, actions_) = memories.leftCols(actions_);
      record(records.x, first, points.leftCols(dim_));
      record(records.y, first, sensed.topLeftCorner(count, system_->outputs()));
      record(records.memory, first, memories.leftCols(records.kept));
    }
  });
}

void ClosedLoops::run(Params params, const Start& start, const Vector& memory, std::uint64_t seed,
                      const Timeline& timeline, const Records& records, Index threads, Monitor& monitor) {
  Team team(std::min(threads, cloud_.groups()), monitor);
  Pacer pacer(monitor);
  const Context context{team, pacer};
  cloud_.start(params, start, seed);
  if (breakpoints_) breakpoints_->load(params);
  members_[0].agent.load({});
  members_[0].senses.load(params);
  members_.resize(team.size(), members_[0]);
  memories_ = memory.transpose().replicate(paths(), 1);
  double time = timeline.knots[0], last_row = time;
  const auto require_finite = [&](bool holds) {
    if (!holds) throw NumericalError(time, "a world left the finite numbers. Lower the gain, or narrow the actions.");
  };
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    const double to = timeline.knots[knot], *const inputs = timeline.inputs_at(knot);
    if (to > time) {
      const double* const held = timeline.inputs_at(knot - 1);
      if (breakpoints_) {
        for (const double stop : breakpoints_->between(time, to, held))
          require_finite(cloud_.move(std::exchange(time, stop), stop, held, context));
      }
      require_finite(cloud_.move(std::exchange(time, to), to, held, context));
    }
    for (const auto& due : timeline.due_at(knot)) require_finite(cloud_.fire(due.second, time, inputs, context));
    if (const Index row = timeline.rows[knot]; row >= 0) {
      take_row(row, timeline.saved, time, time - std::exchange(last_row, time), inputs, records, team);
      cloud_.fire(Filter::kTotals, time, inputs, context);
    }
    pacer.tick(cloud_.cost() + 100 * double(paths()), 1 / double(timeline.size()));
  }
}

}  // namespace driftwell
