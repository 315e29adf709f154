"""One search for every model: a state, trees of nodes, and a schedule. It knows its plug-ins only by their contract."""
