// Fits a user's registrar to a cache that does not know its key. Not part of the interface.
#pragma once

#include <memory>
#include <new>
#include <utility>

#include <pinyard/detail/untyped_cache.hpp>
#include <pinyard/registrar.hpp>

namespace pinyard::detail {

struct FinishUnpins {};  // selects the members that only pinyard's own registrars have

template <Registrar R>
class TypedRegistrar final : public UntypedRegistrar {
 public:
  using Key = typename R::Key;

  explicit TypedRegistrar(R&& registrar)
      : UntypedRegistrar(sizeof(Key), alignof(Key), limits_of(registrar)),
        registrar_(std::move(registrar)) {}

  Result<void> pin(const PinRequest& request, void* key) override {
    Result<Key> pinned = registrar_.pin(request);
    if (!pinned) return std::move(pinned).error();
    new (key) Key(*std::move(pinned));
    return {};
  }

  void unpin(void* key) override {
    Key* own = std::launder(static_cast<Key*>(key));
    static_cast<void>(registrar_.unpin(*own));
    std::destroy_at(own);
  }

  const void* driver() const noexcept override { return &type_tag; }

  void finish_unpins() noexcept override {
    if constexpr (requires { registrar_.finish_unpins(FinishUnpins{}); }) {
      registrar_.finish_unpins(FinishUnpins{});
    }
  }

  bool has_postponed_unpins() const noexcept override {
    if constexpr (requires { registrar_.has_postponed_unpins(FinishUnpins{}); }) {
      return registrar_.has_postponed_unpins(FinishUnpins{});
    } else {
      return false;
    }
  }

 private:
  static inline char type_tag = 0;

  static RegistrarLimits limits_of(R& registrar) {
    if constexpr (requires { RegistrarLimits(registrar.limits()); }) {
      return registrar.limits();
    } else {
      return {};
    }
  }

  R registrar_;
};

}  // namespace pinyard::detail
