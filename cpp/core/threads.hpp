#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/simd.hpp"

namespace driftwell {

/// The link from a long computation back to its caller, who may watch its progress or stop it.
class Monitor {
 public:
  /// `report(fraction done)` is called now and then, on the constructing thread only. It stops the work by throwing.
  explicit Monitor(std::function<void(double)> report = {});

  /// Call from any thread, every few microseconds of work or more rarely. Throws once the work is to stop.
  void poll(double newly_done = 0);

  /// While it lives, `allow_interrupt` on this thread polls that monitor.
  class Watch {
   public:
    explicit Watch(Monitor& monitor);
    ~Watch();

   private:
    Monitor* outer_;
  };

  /// Polls so far, which a Pacer makes for each 0.1 ms of nominal work. Past the limit, they throw a NumericalError.
  std::atomic<Index> polls = 0;
  Index most_polls = std::numeric_limits<Index>::max();

  double done() const { return done_; }

  struct Cancelled {};
  void cancel() { cancelled_ = true; }
  void resume() { cancelled_ = false; }

 private:
  std::function<void(double)> report_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_report_;
  std::atomic<double> done_ = 0;
  std::atomic<bool> cancelled_ = false;
};

/// What `allow_interrupt` calls on a thread that no monitor watches.
inline void (*unwatched_poll)() = [] {};
void poll_this_thread();
/// The share of its call that is done, or NaN on a thread that no monitor watches.
double watched_progress();

/// For the loops of primitives that know nothing of their caller. It may throw, but only in a call of so many
/// `operations` that it would otherwise keep Ctrl-C waiting.
inline void allow_interrupt(double operations) {
  if (operations > 2e8) poll_this_thread();
}

/// Polls a monitor once enough small pieces of work have added up, so that tight loops do not read the clock.
class Pacer {
 public:
  explicit Pacer(Monitor& monitor) : monitor_(&monitor) {}

  /// `cost` is roughly in nanoseconds; `share` is the piece's part of the whole job.
  void tick(double cost, double share = 0) {
    share_ += share;
    if ((cost_ += cost) < 1e5) return;
    cost_ = 0;
    monitor_->poll(std::exchange(share_, 0));
  }

 private:
  Monitor* monitor_;
  double cost_ = 0, share_ = 0;
};

/// Starting a thread is worth it for about this many nanoseconds of work.
inline constexpr double kThreadCost = 2e5;

/// Threads that live for one call. None outlasts it, so the process can fork and callers share nothing.
class Team {
 public:
  /// The calling thread is worker 0 of `size`.
  Team(Index size, Monitor& monitor);
  ~Team();

  Index size() const { return size_; }
  Monitor& monitor() const { return monitor_; }

  using Task = std::function<void(Index task, Index worker)>;

  /// Runs tasks 0 to count - 1, handed out in order, and rethrows the first error. Results must not depend on `worker`.
  void for_each(Index count, const Task& task);

  /// The same, but each worker takes one fixed range, so that repeated sweeps find their data in its cache.
  /// The caller runs the range of a worker that is late, under that worker's number, so a busy machine costs no
  /// waiting.
  void for_ranges(Index count, const std::function<void(Index begin, Index end, Index worker)>& task);

 private:
  /// The caller's own turn at `job` must leave nothing undone, since a worker that is late gets none.
  void run(const std::function<void(Index worker)>& job);
  void start_threads(Index count);
  void stop_threads();
  void attempt(const std::function<void()>& work);
  void serve(Index worker);

  Index size_;
  Monitor& monitor_;
  std::vector<std::thread> threads_;
  const std::function<void(Index)>* job_ = nullptr;
  alignas(64) std::atomic<std::uint32_t> generation_ = 0;
  /// Twice the number of workers at the job, plus 1 while more may join.
  alignas(64) std::atomic<Index> gate_ = 0;
  /// Whether each worker's range has been taken.
  std::vector<std::atomic<bool>> taken_;
  std::atomic<bool> closing_ = false;
  std::mutex error_lock_;
  std::exception_ptr error_;
};

/// Runs `work(i)` for the first index of each batch up to `size`.
template <class Work>
void for_batches(Team& team, Index size, Work work) {
  team.for_ranges(size / kLanes, [&](Index begin, Index end, Index) {
    const Work local = work;  // so that its stores cannot alias its captures
    for (Index i = begin * kLanes; i < end * kLanes; i += kLanes) local(i);
  });
}

}  // namespace driftwell
