// Relaxed atomic loads and stores, for a word that other threads of the same kernel may be using. Kokkos::atomic_load
// and atomic_store are compare-and-swap loops, which would serialise all the readers of one word.
#pragma once

#include <Kokkos_Core.hpp>

namespace kmlip::detail {

template <class Word>
KOKKOS_FORCEINLINE_FUNCTION Word relaxed_load(const Word* word) {
  KOKKOS_IF_ON_HOST((return __atomic_load_n(word, __ATOMIC_RELAXED);))
  KOKKOS_IF_ON_DEVICE((return *static_cast<const volatile Word*>(word);))
}

template <class Word, class Value>
KOKKOS_FORCEINLINE_FUNCTION void relaxed_store(Word* word, Value value) {
  KOKKOS_IF_ON_HOST((__atomic_store_n(word, Word(value), __ATOMIC_RELAXED);))
  KOKKOS_IF_ON_DEVICE((*static_cast<volatile Word*>(word) = Word(value);))
}

}  // namespace kmlip::detail
