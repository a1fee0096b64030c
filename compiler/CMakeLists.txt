tilestitch_layer(compiler
  ir/conditions.cpp ir/graph.cpp ir/op.cpp ir/parse.cpp ir/print.cpp ir/rewriter.cpp ir/scanner.cpp
  ir/type_rules.cpp ir/verify.cpp ir/view_index.cpp
  interpreter/elementwise.cpp interpreter/interpreter.cpp interpreter/steps.cpp
  ops/channels_last.cpp ops/derivatives.cpp ops/elementwise.cpp ops/gradients.cpp ops/indexing.cpp
  ops/linear_algebra.cpp ops/neural.cpp ops/random.cpp ops/reductions.cpp ops/selection.cpp
  ops/sources.cpp ops/steps.cpp ops/views.cpp ops/windows.cpp ops/winograd.cpp
  passes/attention.cpp passes/channels_last.cpp passes/check_measured_sizes.cpp
  passes/common_subexpressions.cpp passes/copy_for_host.cpp passes/dead_code.cpp
  passes/fold_constants.cpp passes/freeze.cpp passes/inline_calls.cpp passes/narrow_products.cpp
  passes/partition.cpp passes/simplify.cpp passes/split_reductions.cpp passes/vector_products.cpp
  fusion/groups.cpp fusion/in_place.cpp fusion/inliner.cpp fusion/interleave.cpp fusion/kernel.cpp
  fusion/kernel_builder.cpp fusion/lower.cpp fusion/normalize.cpp fusion/pattern.cpp
  fusion/roots.cpp fusion/share_kernels.cpp
  spmd/candidates.cpp spmd/expand.cpp spmd/local_moves.cpp spmd/local_nodes.cpp spmd/moves.cpp
  spmd/propagate.cpp spmd/rank.cpp spmd/rules.cpp spmd/sharding.cpp spmd/traffic.cpp
  USES runtime)
