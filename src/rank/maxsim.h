/* MaxSim straight on the caller's memory, as sprat_maxsim() describes it. */
#pragma once

#include "base/error.h"

status maxsim(const sprat_tensor *query, const sprat_documents *documents,
              const sprat_maxsim_options *options, sprat_tensor *scores);
