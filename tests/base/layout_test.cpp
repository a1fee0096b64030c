#include "tilestitch/layout.h"

#include "base/placements.h"
#include "base/text.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// "size@offset" for each rank.
std::string pieces(std::int64_t size, const Sizes& mesh, const std::string& placements) {
  return join(all_axes(ranks_in(mesh)), " ", [&](std::int64_t rank) {
    const Block it =
        local_block({size}, mesh, parse_placements(placements), coordinate_of(rank, mesh));
    return fmt::format("{}@{}", it.shape[0], it.offset[0]);
  });
}

PartitionSpec spec(const std::string& placements, std::int64_t dims, const Sizes& mesh) {
  return to_partition_spec(parse_placements(placements), dims, mesh);
}

}  // namespace

TEST_CASE("shards are chunks, which may be short, empty, nested or strided") {
  CHECK(pieces(10, {4}, "S(0)") == "3@0 3@3 3@6 1@9");
  CHECK(pieces(9, {4}, "S(0)") == "3@0 3@3 3@6 0@9");
  CHECK(pieces(2, {4}, "S(-1)") == "1@0 1@1 0@2 0@2");
  CHECK(pieces(5, {4}, "S(0)") == "2@0 2@2 1@4 0@5");
  CHECK(pieces(5, {2, 2}, "S(0),S(0)") == "2@0 1@2 1@3 1@4");
  CHECK(pieces(8, {2, 2}, "SS(0,2),S(0)") == "2@0 2@4 2@2 2@6");
  CHECK(pieces(18, {4, 2}, "S(0),S(0)") == "3@0 2@3 3@5 2@8 3@10 2@13 2@15 1@17");
  CHECK(pieces(13, {4, 2}, "S(0),S(0)") == "2@0 2@2 2@4 2@6 2@8 2@10 1@12 0@13");
  CHECK(pieces(15, {4, 2}, "SS(0,2),S(0)") == "2@0 2@8 2@2 2@10 2@4 2@12 2@6 1@14");
  CHECK(pieces(18, {4, 2}, "SS(0,2),S(0)") == "3@0 3@9 3@3 3@12 3@6 3@15 0@18 0@18");
  CHECK(pieces(7, {3, 2}, "SS(0,2),S(0)") == "2@0 1@4 2@2 1@5 0@7 1@6");
  CHECK(pieces(3, {2, 2}, "P,R") == "3@0 3@0 3@0 3@0");
  const Placements strided{StridedShard{0, 8}, Shard{0}};
  CHECK(local_block({4096}, {30, 8}, strided, {27, 3}) == Block{{18}, {1536 + 486}});
  CHECK(local_block({4096}, {30, 8}, strided, {28, 3}) == Block{{8}, {1536 + 504}});
  CHECK(local_block({4096}, {30, 8}, strided, {29, 3}) == Block{{0}, {4096}});
  CHECK(local_block({5, 7}, {2, 3}, {Shard{0}, Shard{1}}, {1, 2}) == Block{{2, 1}, {3, 6}});
  CHECK(local_block({5, 7}, {2, 3}, {Shard{0}, Shard{1}}, {}) == Block{{0}, {}});
}

TEST_CASE("placements and partition specs turn into each other") {
  const std::vector<std::tuple<std::string, Sizes, PartitionSpec>> cases{
      {"R,S(0)", {2, 4}, {{1}, {}, {}}},
      {"S(0),S(2)", {2, 4}, {{0}, {}, {1}}},
      {"S(1),S(0)", {2, 4}, {{1}, {0}, {}}},
      {"R,R", {2, 4}, {}},
      {"S(0),S(0)", {2, 4}, {{0, 1}, {}}},
      {"SS(0,4),S(0)", {2, 4}, {{1, 0}}},
      {"S(0),SS(0,4),S(0)", {2, 3, 4}, {{0, 2, 1}}},
      {"SS(0,12),SS(0,4),S(0)", {2, 3, 4}, {{2, 1, 0}}},
      {"SS(0,3),S(0),S(1)", {2, 3, 4}, {{1, 0}, {2}}}};
  for (const auto& [placements, mesh, expected] : cases) {
    CHECK(spec(placements, std::ssize(expected), mesh) == expected);
    CHECK(to_placements(expected, mesh) == parse_placements(placements));
  }
  CHECK(xla_sharding({{1}, {}}, {2, 2}, {0, 1, 2, 3}) ==
        "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}");
  CHECK(xla_sharding({{0}, {1}}, {1, 4}, {1, 2, 3, 4}) == "{devices=[1,4]1,2,3,4}");
  CHECK(xla_sharding({{}, {}}, {2}, {0, 1}) == "{replicated}");
}

TEST_CASE("placements that do not fit say why") {
  check_throws([] { spec("S(0)", 1, {2, 2}); }, {"1 placement(s)", "2 axes"});
  check_throws([] { spec("S(0),SS(0,3),S(0)", 1, {2, 3, 4}); }, {"SS(0,3)", "must be 4"});
  check_throws([] { spec("SS(0,3),S(0),S(0)", 1, {2, 3, 4}); }, {"cannot follow"});
  check_throws([] { spec("SS(0,2)", 1, {4}); }, {"needs a plain shard"});
  check_throws([] { spec("P(max)", 1, {4}); }, {"Partial"});
  check_throws([] { spec("S(0),", 1, {4}); }, {"not a list of placements"});
  check_throws([] { local_block({3}, {2}, {Shard{1}}, {0}); }, {"[3]", "no dim 1", "mesh [2]"});
  check_throws([] { to_placements({{1, 0, 2}}, {2, 2, 2}); }, {"order"});
}

TEST_CASE("strides scale with the shards, and never overlap") {
  const auto check_both = [](const StridedShape& local, const Sizes& mesh,
                             const std::string& placements, const StridedShape& global) {
    CHECK(global_from_local(local, mesh, parse_placements(placements)) == global);
    CHECK(local_from_global(global, mesh, parse_placements(placements)) == local);
  };
  check_both({{4, 8, 2}, {16, 1, 8}}, {2}, "S(2)", {{4, 8, 4}, {32, 1, 8}});
  check_both({{4, 4, 4}, {16, 4, 1}}, {2, 4}, "S(1),S(2)", {{4, 8, 16}, {128, 16, 1}});
  check_both({{2, 3, 1}, {3, 1, 1}}, {2, 3, 4}, "S(0),S(1),S(2)", {{4, 9, 4}, {36, 4, 1}});
  check_both({{4, 6}, {6, 1}}, {2}, "S(0)", {{8, 6}, {6, 1}});
  check_both({{8, 3}, {3, 1}}, {2}, "S(1)", {{8, 6}, {6, 1}});
  check_both({{3, 2}, {2, 1}}, {2, 2}, "S(1),S(1)", {{3, 8}, {8, 1}});
  check_throws([] { local_from_global({{2, 5}, {5, 1}}, {2}, {Shard{1}}); }, {"evenly"});
}

}  // namespace tilestitch::test
