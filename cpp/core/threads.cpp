#include "core/threads.hpp"

#include <algorithm>
#include <system_error>

#include "core/errors.hpp"

namespace driftwell {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kReportInterval{50};

/// Waits briefly without sleeping, since waking a thread costs more than a sweep over a small grid.
template <class Condition>
bool spin_until(Condition done) {
  for (int i = 0; i < 4000; ++i) {
    if (done()) return true;
    if (i >= 3000) std::this_thread::yield();
  }
  return false;
}

thread_local Monitor* watcher = nullptr;

}  // namespace

Monitor::Watch::Watch(Monitor& monitor) : outer_(std::exchange(watcher, &monitor)) {}
Monitor::Watch::~Watch() { watcher = outer_; }

void poll_this_thread() { watcher ? watcher->poll() : unwatched_poll(); }

double watched_progress() { return watcher ? watcher->done() : kNaN; }

Monitor::Monitor(std::function<void(double)> report)
    : report_(std::move(report)), next_report_(Clock::now() + kReportInterval) {}

void Monitor::poll(double newly_done) {
  for (double seen = done_; newly_done != 0 && !done_.compare_exchange_weak(seen, seen + newly_done);) {
  }
  if (cancelled_) throw Cancelled{};
  if (++polls > most_polls) throw NumericalError("The run went over its budget of work.");
  if (!report_ || std::this_thread::get_id() != owner_ || Clock::now() < next_report_) return;
  report_(done_);
  next_report_ = Clock::now() + kReportInterval;
}

Team::Team(Index size, Monitor& monitor)
    : size_(std::max<Index>(size, 1)), monitor_(monitor), taken_(size_ > 1 ? size_ : 0) {}

Team::~Team() { stop_threads(); }

void Team::stop_threads() {
  closing_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  closing_ = false;
}

void Team::attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    const std::lock_guard lock(error_lock_);
    if (!error_) error_ = std::current_exception();
    monitor_.cancel();
  }
}

void Team::serve(Index worker) {
  const Monitor::Watch watch(monitor_);
  for (std::uint32_t seen = 0;;) {
    if (!spin_until([&] { return generation_ != seen; })) generation_.wait(seen);
    seen = generation_;
    if (closing_) return;
    Index gate = gate_;
    while (gate % 2 && !gate_.compare_exchange_weak(gate, gate + 2)) {
    }
    if (gate % 2 == 0) continue;
    attempt([&] { (*job_)(worker); });
    gate_ -= 2;
  }
}

// Workers that never come are late ones, whose work the others take.
void Team::start_threads(Index count) {
  try {
    for (Index worker = 1; worker <= count; ++worker) threads_.emplace_back(&Team::serve, this, worker);
  } catch (const std::system_error&) {
    // If their stacks have filled the address space, the work needs some of it back.
    const Index started = std::ssize(threads_);
    stop_threads();
    start_threads(started / 2);
  }
}

void Team::run(const std::function<void(Index)>& job) {
  if (generation_ == 0) start_threads(size_ - 1);
  job_ = &job;
  gate_ = 1;
  ++generation_;
  generation_.notify_all();
  attempt([&] { job(0); });
  --gate_;
  if (!spin_until([&] { return gate_ == 0; })) {
    while (gate_ != 0) {
      attempt([&] { monitor_.poll(); });
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  if (!error_) return;
  monitor_.resume();
  std::rethrow_exception(std::exchange(error_, nullptr));
}

void Team::for_each(Index count, const Task& task) {
  if (size_ == 1 || count == 1) {
    for (Index i = 0; i < count; ++i) task(i, 0);
    return;
  }
  std::atomic<Index> next = 0;
  run([&](Index worker) {
    for (Index i; (i = next++) < count;) {
      task(i, worker);
      monitor_.poll();
    }
  });
}

void Team::for_ranges(Index count, const std::function<void(Index, Index, Index)>& task) {
  if (size_ == 1 || count == 1) return task(0, count, 0);
  for (std::atomic<bool>& taken : taken_) taken = false;
  run([&](Index worker) {
    for (Index range = worker; range < (worker == 0 ? size_ : worker + 1); ++range) {
      if (!taken_[range].exchange(true)) task(count * range / size_, count * (range + 1) / size_, range);
    }
  });
}

}  // namespace driftwell
