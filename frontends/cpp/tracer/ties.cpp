#include "frontends/cpp/tracer/ties.h"

#include <algorithm>
#include <bit>

namespace tilestitch::detail {
namespace {

/// Beyond these, symbols stay pinned, which is right but less general.
constexpr std::size_t kMostSymbols = 12;

class TieSearch {
 public:
  TieSearch(const Shape& sizes, const ir::Graph& graph, const Fits& fits)
      : fits_(fits), ties_(pin_all(sizes, graph)) {
    release_groups(1);
    for (const Sym& size : sizes) {
      if (size.is_constant() || size.as_atom() != nullptr || graph.depends_on_data(size)) continue;
      link_to(size, size.evaluate(graph.symbols));
    }
    for (int members = 1; members <= std::ssize(ties_); ++members) release_groups(members);
    for (const auto& [name, size] : Sym::Replacements(links_)) {
      links_.erase(name);
      if (!fits_(with_links(ties_))) links_[name] = size;
    }
  }

  Sym::Replacements result() const { return with_links(ties_); }

 private:
  Sym::Replacements with_links(const Sym::Replacements& ties) const {
    Sym::Replacements all = ties;
    for (const auto& [name, size] : links_) all[name] = size.substitute(ties);
    return all;
  }

  bool is_pinned(const std::string& name) const {
    return ties_.contains(name) && ties_.at(name).is_constant();
  }

  /// Guesses that the pinned symbols with this example value are meant to equal `size`.
  void link_to(const Sym& size, std::int64_t example) {
    const auto mentions = [&](const auto& link) {
      return size.depends_on(Sym::symbol(link.first));
    };
    if (std::ranges::any_of(links_, mentions)) return;
    for (const auto& tie : Sym::Replacements(ties_)) {
      const auto is_used = [&](const auto& link) {
        return link.second.depends_on(Sym::symbol(tie.first));
      };
      if (tie.second != example || mentions(tie) || std::ranges::any_of(links_, is_used)) continue;
      links_[tie.first] = size;
      if (fits_(with_links(ties_))) {
        ties_.erase(tie.first);
      } else {
        links_.erase(tie.first);
      }
    }
  }

  /// Lets each set of that many equal symbols vary together, if it can.
  void release_groups(int members) {
    std::vector<std::string> names;
    for (const auto& [name, size] : ties_) {
      if (size.is_constant() && names.size() < kMostSymbols) names.push_back(name);
    }
    for (unsigned set = 1; set < 1U << names.size(); ++set) {
      if (std::popcount(set) != members) continue;
      const std::string& leader = names[std::countr_zero(set)];
      Sym::Replacements trial = ties_;
      bool are_equal = is_pinned(leader);
      for (std::size_t i = 0; are_equal && i < names.size(); ++i) {
        if ((set >> i & 1) == 0) continue;
        are_equal = is_pinned(names[i]) && ties_.at(names[i]) == ties_.at(leader);
        trial[names[i]] = Sym::symbol(leader);
      }
      trial.erase(leader);
      if (are_equal && fits_(with_links(trial))) ties_ = trial;
    }
  }

  const Fits& fits_;
  Sym::Replacements ties_;   ///< To a constant, or to another symbol.
  Sym::Replacements links_;  ///< To an expression of symbols that may themselves be tied.
};

}  // namespace

Sym::Replacements pin_all(const Shape& sizes, const ir::Graph& graph) {
  Sym::Replacements pinned;
  for (const Sym& size : sizes) {
    size.for_each_atom([&](const Atom& atom) {
      if (atom.is_variable() && !graph.measured.contains(atom.name)) {
        pinned[atom.name] = graph.symbols.at(atom.name);
      }
    });
  }
  return pinned;
}

Sym::Replacements find_ties(const Shape& sizes, const ir::Graph& graph, const Fits& fits) {
  return TieSearch(sizes, graph, fits).result();
}

}  // namespace tilestitch::detail
