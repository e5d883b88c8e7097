/* Rows that no output reads are never computed. */
#pragma once

#include "graph/graph.h"

/* Tells products and attention which of their [batch, token] rows matter: not the padding under a
 * masked pooling, nor the tokens beside the one that a classifier takes. */
status skip_unread_rows(graph *g);
