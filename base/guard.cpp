#include "base/guard.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tilestitch {

Guard Guard::negated() const {
  if (relation == Relation::at_most) return {1 - difference, relation};
  return {difference, relation == Relation::equal ? Relation::not_equal : Relation::equal};
}

bool Guard::holds(const Bindings& symbols) const {
  const std::int64_t value = difference.evaluate(symbols);
  return relation == Relation::at_most ? value <= 0 : (value == 0) == (relation == Relation::equal);
}

std::optional<bool> Guard::proven() const {
  if (difference.is_constant()) return holds({});
  if (provably_at_most(1, difference)) return relation == Relation::not_equal;
  if (provably_at_most(difference, relation == Relation::at_most ? 0 : -1)) {
    return relation != Relation::equal;
  }
  return std::nullopt;
}

std::string to_string(const Guard& guard) {
  constexpr std::array kSigns{"==", "!=", "<="};
  std::vector<Term> positive = guard.difference.terms();
  std::erase_if(positive, [](const Term& term) { return term.coefficient < 0; });
  const std::int64_t offset = positive.empty() ? guard.difference.offset() : 0;
  const Sym left(offset, std::move(positive));
  return fmt::format("{} {} {}", left, kSigns.at(static_cast<std::size_t>(guard.relation)),
                     left - guard.difference);
}

}  // namespace tilestitch
