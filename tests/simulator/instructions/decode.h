// From a statement to the instructions that carry it out.
#pragma once

#include "ptx/statement.h"

namespace simulator {

/// Appends the instructions to the kernel, or fails with the statement's name.
void decode(Statement& statement);

/// Whatever the table of forms has.
void decode_form(Statement& statement);
void decode_sum(Statement& statement);
void decode_move(Statement& statement);
void decode_conversion(Statement& statement);
void decode_address_conversion(Statement& statement);

void decode_load(Statement& statement);
void decode_store(Statement& statement);
void decode_atomic(Statement& statement);
void decode_fence(Statement& statement);
void decode_async_copy(Statement& statement);

void decode_barrier(Statement& statement);
void decode_shuffle(Statement& statement);
void decode_vote(Statement& statement);
void decode_warp_reduction(Statement& statement);
void decode_active_mask(Statement& statement);

void decode_matrix_load(Statement& statement);
void decode_matrix_product(Statement& statement);

void decode_memory_barrier(Statement& statement);
/// These three follow their callers, which have taken the modifiers that tell them apart.
void decode_named_barrier(Statement& statement);
void decode_proxy_fence(Statement& statement, bool is_for_mbarriers);
void decode_tensor_copy(Statement& statement);
void decode_group_product(Statement& statement);
void decode_register_count(Statement& statement);

}  // namespace simulator
