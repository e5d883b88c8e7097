#pragma once

#include "cpu/matmul/plan.h"

bool matmul_is_narrow(const matmul_plan *p, const step *s);
void matmul_plan_narrow(matmul_plan *p, step *s);
void matmul_run_narrow(const step *s, thread_pool *pool);
