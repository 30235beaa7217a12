#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

namespace driftwell {

/// A part of a plan that few runs need, built by whichever thread first does. Copies share it.
template <class T>
class Lazy {
 public:
  explicit Lazy(std::function<T()> build) : shared_(std::make_shared<Shared>()) { shared_->build = std::move(build); }

  const T& operator*() const {
    const std::lock_guard lock(shared_->lock);
    if (!shared_->value) shared_->value.emplace(shared_->build());
    return *shared_->value;
  }
  const T* operator->() const { return &**this; }

 private:
  struct Shared {
    std::mutex lock;
    std::function<T()> build;
    std::optional<T> value;
  };
  std::shared_ptr<Shared> shared_;
};

}  // namespace driftwell
