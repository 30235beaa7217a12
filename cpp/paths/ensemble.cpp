#include "paths/ensemble.hpp"

#include <bit>
#include <deque>
#include <mutex>

#include "paths/events/firing.hpp"
#include "paths/recorders.hpp"

namespace driftwell {

void Block::check_lanes(const double* states, double time) {
  const Index size = std::ssize(last);
  for (Index i = 0; i < width; i += kLanes) {
    Mask finite(true);
    for (Index at = i; at < size; at += width) finite = finite & (xsimd::abs(load(states + at)) < kInfinity);
    for (auto bad = (~finite & (load(&running[i]) > 0.0)).mask(); bad; bad &= bad - 1) {
      end(i + std::countr_zero(bad), time, nullptr);
    }
  }
}

namespace {

Index useful_threads(const Scheme& scheme, const Ensemble& ensemble, Index threads) {
  const double each = scheme.cost + 2.0 * double(ensemble.timeline.size() * scheme.dim);
  const Index paths = ensemble.paths * ensemble.swept.rows();
  return Index(std::clamp(double(paths) * each / kThreadCost, 1.0, double(std::clamp<Index>(threads, 1, paths))));
}

/// Takes blocks of paths through the timeline. Paths are numbered row of swept by row.
class Runner {
 public:
  Runner(const System& system, const Scheme& scheme, const Ensemble& ensemble, Index width, Monitor& monitor)
      : block(scheme.dim, width, ensemble.swept.cols(), ensemble.signals.rows()),
        system_(system),
        ensemble_(ensemble),
        copies_(scheme.copies),
        stepper_(scheme.make(width)),
        normals_(width),
        shown_(block.last.size()),
        bounded_(system.is_bounded()),
        pacer_(monitor) {
    if (scheme.showing) showing_.emplace(*scheme.showing, width).load(ensemble.params);
    block.shows_signals = system.observe.uses(Arg::signals) || system.obs_noise.uses(Arg::signals);
    if (scheme.events) block.firing = &firing_.emplace(*scheme.events, ensemble, block);
    for (const auto& [knot, event] : ensemble.timeline.due)
      expect(firing_ && event >= 0 && event < firing_->plan.events, "known events");
  }

  /// Calls `save(knot, states)` at each saved time.
  template <class Save>
  void run(Index first, Index live, Save save) {
    const Timeline& timeline = ensemble_.timeline;
    load_block(first, live);
    ensemble_.start.draw(system_, ensemble_.key(Purpose::start), block.paths, normals_, stepper_->state());
    if (bounded_) confine(stepper_->state());
    stepper_->restart(block);
    if (firing_) firing_->restart(stepper_->state());
    const bool resets = firing_ || !system_.jumps.totals.empty();
    const double share = ensemble_.share * double(live) / double(ensemble_.paths * ensemble_.swept.rows()) /
                         std::max(timeline.span(), 1e-300);
    const auto arrive = [&](Index knot, const double* states) {
      if (firing_) fire_at(knot);
      block.check(states, timeline.knots[knot]);
      if (timeline.rows[knot] < 0) return;
      save(knot, block.remaining == block.live && !bounded_ ? states : visible(knot, states));
      if (resets) clear_totals(knot);
    };
    arrive(0, stepper_->state());
    for (Index knot = 0; knot + 1 < timeline.size();) {
      const bool moves = block.remaining > 0 || block.shows_signals;
      if (const auto ahead =
              moves && !resets ? stepper_->run_ahead(knot, block, pacer_, share) : std::span<const double>();
          !ahead.empty()) {
        for (std::size_t at = 0; at < ahead.size(); at += shown_.size()) arrive(++knot, &ahead[at]);
        continue;
      }
      const double part = share * (timeline.knots[knot + 1] - timeline.knots[knot]);
      if (moves) stepper_->advance(knot, block, pacer_, part);
      pacer_.tick(double(shown_.size()) + 10, moves ? 0 : part);
      arrive(++knot, stepper_->state());
    }
  }

  void count_block() {
    tally.add({0, kInfinity, block.steps, block.implicit_steps, block.refused, block.events});
    for (Index i = 0; i < block.live; ++i) {
      if (block.failed[i]) tally.add({1, block.end_time[i]});
    }
  }

  Block block;
  Tally tally;

 private:
  void fire_at(Index knot) {
    const EventPlan& plan = firing_->plan;
    // A switch of the inputs may carry a level over zero.
    if (!plan.levels.empty() && ensemble_.timeline.inputs.cols() > 0)
      firing_->fire_all(plan.action(EventPlan::look), knot, stepper_->state());
    for (const auto& due : ensemble_.timeline.due_at(knot))
      firing_->fire_all(due.second, knot, stepper_->state(), copies_);
  }

  void clear_totals(Index knot) {
    for (const Index total : system_.jumps.totals) {
      for (Index copy = 0; copy < copies_; ++copy) {
        const Index first = (copy * system_.dim() + total) * block.width;
        std::fill_n(stepper_->state() + first, block.width, 0.0);
        for (Index i = 0; i < block.live; ++i) block.last[first + i] *= 0;
      }
    }
    if (firing_ && !firing_->plan.levels.empty() && !system_.jumps.totals.empty())
      firing_->fire_all(firing_->plan.action(EventPlan::look), knot, stepper_->state());
  }

  void load_block(Index first, Index live) {
    block.live = block.remaining = live;
    block.steps = block.implicit_steps = block.events = 0;
    block.first_path = first;
    Index row = first / ensemble_.paths, path = first % ensemble_.paths;
    for (Index i = 0; i < block.width; ++i) {
      block.paths[i] = ensemble_.first + path;
      for (Index k = 0; k < ensemble_.swept.cols(); ++k) block.swept[k * block.width + i] = ensemble_.swept(row, k);
      block.running[i] = i < live;
      block.end_time[i] = kInfinity;
      block.failed[i] = false;
      if (i + 1 < live && ++path == ensemble_.paths) {
        path = 0;
        ++row;
      }
    }
  }

  void confine(double* states) const {
    for (Index k = 0; k < system_.dim(); ++k) {
      const double lower = system_.lower[k], upper = system_.upper[k];
      for (double& x : std::span(states + k * block.width, block.width)) x = std::clamp(x, lower, upper);
    }
  }

  const double* visible(Index knot, const double* states) {
    for (Index at = 0; at < std::ssize(shown_); at += block.width) {
      for (Index i = 0; i < block.width; ++i)
        shown_[at + i] = block.running[i] > 0 ? states[at + i] : block.last[at + i];
    }
    if (showing_) {
      std::ranges::copy(shown_, showing_->argument(Arg::state));
      showing_->set(Arg::time, ensemble_.timeline.knots[knot]);
      hold(*showing_, ensemble_.timeline, knot, block);
      showing_->set_live(block.live);
      showing_->run();
      std::copy_n(showing_->result(0), shown_.size(), shown_.begin());
    }
    if (bounded_) confine(shown_.data());
    return shown_.data();
  }

  const System& system_;
  const Ensemble& ensemble_;
  const Index copies_;
  std::optional<Firing> firing_;
  std::unique_ptr<Stepper> stepper_;
  Normals normals_;
  std::optional<Machine> showing_;
  Buffer shown_;
  bool bounded_;
  Pacer pacer_;
};

/// Runs `task(worker, number)` for each block, where `make()` gives each thread its own worker, with a `runner`.
template <class Make, class Task>
Tally for_blocks(Index blocks, Index threads, Monitor& monitor, Make make, Task task) {
  Team team(std::min(threads, blocks), monitor);
  std::vector<decltype(make())> workers(team.size());
  team.for_each(blocks, [&](Index number, Index place) {
    if (!workers[place]) workers[place] = make();
    task(*workers[place], number);
    workers[place]->runner.count_block();
  });
  Tally all;
  for (const auto& worker : workers) {
    if (worker) all.add(worker->runner.tally);
  }
  return all;
}

}  // namespace

Tally run_paths(const System& system, const Scheme& scheme, const Ensemble& ensemble, const PathArrays& arrays,
                Index threads, Monitor& monitor) {
  const Index total = ensemble.paths * ensemble.swept.rows(), times = ensemble.timeline.saved;
  threads = useful_threads(scheme, ensemble, threads);
  // Equal blocks, as many for each thread. One or two paths are quicker one at a time than in a mostly empty batch.
  const Index each = ceil_div(total, round_up(ceil_div(total, scheme.width), threads));
  const Index width = each <= 2 && each < kLanes && scheme.narrowest == 1 ? 1 : round_up(each, kLanes);

  struct Worker {
    Runner runner;
    PathWriter states;
    std::optional<Observer> observer;
    std::vector<Fired> fired = {};
  };
  const auto make = [&] {
    std::unique_ptr<Worker> worker(
        new Worker{{system, scheme, ensemble, width, monitor}, {scheme.saved(), times, width}, {}});
    if (arrays.y) worker->observer.emplace(system, *arrays.observation, ensemble, width);
    return worker;
  };
  std::mutex lock;
  const Index events = system.jumps.count();
  return for_blocks(ceil_div(total, width), threads, monitor, make, [&](Worker& worker, Index number) {
    const Index first = number * width, live = std::min(width, total - first);
    Block& block = worker.runner.block;
    block.counts = arrays.counts ? arrays.counts + first * times * events : nullptr;
    block.counts_apart = times * events;
    block.fired = arrays.fired ? &worker.fired : nullptr;
    worker.states.restart(arrays.x + first * times * scheme.saved(), live);
    worker.runner.run(first, live, [&](Index knot, const double* states) {
      worker.states.append(states);
      if (block.counts) block.counts = ensemble.timeline.rows[knot] + 1 < times ? block.counts + events : nullptr;
      if (!worker.observer) return;
      if (ensemble.timeline.rows[knot] == 0)
        worker.observer->restart(block, arrays.y + first * times * system.outputs());
      worker.observer->observe(knot, states);
    });
    for (Index i = 0; i < live; ++i) {
      arrays.failed[first + i] = block.failed[i];
      arrays.stop_time[first + i] = block.failed[i] ? kInfinity : block.end_time[i];
    }
    if (worker.fired.empty()) return;
    const std::lock_guard turn(lock);
    arrays.fired->insert(arrays.fired->end(), worker.fired.begin(), worker.fired.end());
    worker.fired.clear();
  });
}

Tally run_moments(const System& system, const Scheme& scheme, const Ensemble& ensemble, bool full,
                  std::vector<Moments>& moments, Index threads, Monitor& monitor) {
  const Index leaf = Index(std::bit_floor(std::size_t(std::min(scheme.width, kLeafPaths))));
  const Index width = std::min(leaf, round_up(ensemble.paths, kLanes)), leaves = ceil_div(ensemble.paths, leaf);
  std::deque<MomentTree> trees;
  for (Index row = 0; row < ensemble.swept.rows(); ++row) trees.emplace_back(leaves);

  struct Worker {
    Runner runner;
    Buffer keep, work;
  };
  const auto make = [&] {
    return std::unique_ptr<Worker>(
        new Worker{{system, scheme, ensemble, width, monitor}, Buffer(width), Buffer(width * scheme.dim)});
  };
  const auto task = [&](Worker& worker, Index number) {
    const Index row = number / leaves, first = number % leaves * leaf, live = std::min(leaf, ensemble.paths - first);
    const std::vector<bool>& failed = worker.runner.block.failed;
    Moments measured(ensemble.timeline.saved, scheme.saved(), full);
    // A failed path is left out at every time, so a block that meets one runs again without it.
    for (const bool again : {false, true}) {
      if (again && std::ranges::count(failed, true) == 0) break;
      for (Index i = 0; i < width; ++i) worker.keep[i] = i < live && !(again && failed[i]);
      measured.count = double(std::ranges::count(worker.keep, 1.0));
      worker.runner.run(row * ensemble.paths + first, live, [&](Index knot, const double* states) {
        measured.measure(ensemble.timeline.rows[knot], states, worker.keep.data(), width, worker.work.data());
      });
    }
    trees[row].add(number % leaves, std::move(measured));
  };
  const Tally tally =
      for_blocks(leaves * ensemble.swept.rows(), useful_threads(scheme, ensemble, threads), monitor, make, task);
  for (MomentTree& tree : trees) moments.push_back(std::move(tree.root()));
  return tally;
}

}  // namespace driftwell
