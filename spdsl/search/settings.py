"""The search's tuned numbers, each with its reason.

Effort is in nominal seconds. It is counted from the sizes of the steps taken, never timed, so that runs repeat.
"""

# Gaps
SAFE_SHARE = 0.99  # of the allowed gap is used, so that rounding cannot push a finished search over it
FINEST_GAP = 1e-11  # a point and a bound this close agree in every digit that rounding leaves them
EXACTING_EFFORT = 0.3  # a search this short can afford to ask for the optimum itself, not just one within the gap
EXACTING_GAP = 1e-8  # what "the optimum itself" means; finer would be lost in the searches' own margins
CEILING_SLACK = 1e-5  # above the best point, so that a box derived from it has an inside
REFUTED = 1e-4  # an uncertified bound that a point beats by this share is thrown away
REFUTED_THOUGH_CERTIFIED = 1e-2  # no tolerance on a point explains this much, so the proof must be at fault
LATTICE_SLACK = 1e-4  # of a step between the objective's values: a bound this far past one rounds up to the next
SAME_FIT = 1e-7  # a support that gains less than this on a part of itself owes that to a solver's noise
LISTING_ACCURACY = 0.1  # of the gap, for a node that a listed point may stand for; its bound must come that near

# The schedule
SLICE = 2e-3  # effort in one turn; shorter turns would spend more on choosing than on working
LONGEST_SLICE = 0.05  # a turn is as many times longer as there are points to list, since each has a leaf to close
OPENING_EFFORT = 0.3  # for a heuristic's first points; a tree is far slower with no point, but must not wait long
MOST_CHARGED = 0.3  # for a root that gives the best bound; or its tree would idle while the others caught up
TRAILING = 0.3  # of its share goes to a tree whose bound is not the best, which may yet catch up
PATIENCE = 0.1  # the effort after which a trailing tree, or a heuristic with no success, starts to lose its share
LEAST_STANDING = 0.25  # of its share is kept by such a heuristic: hard points come from many tries
DOUBLINGS = 6  # of the effort; if the bound's progress would not close the gap within them, no proof is in sight
WITHOUT_HOPE = 3.0  # times its share then goes to each heuristic, since the point is all that can still improve much
BESIDE_EXACT = 0.04  # of their share goes to general relaxations, when a structure covers the whole model
HEAD_START = 0.01  # the effort that such a structure has to itself; most small models end within it
LONGEST_WAIT = 0.03  # before such a structure is set up; by then a model that falls into blocks has been split
LAST_TRIES = 0.15  # the effort that heuristics have once every tree has ended with a gap

# The tree
NODE_EFFORT = 1.2e-4  # the tree's own work for one node
PLUNGE = 0.25  # of the gap: a child this near the best bound is taken next, since its parent's solution is still warm
SUGGEST_EVERY = 20  # nodes; relaxed points change slowly down a tree, so rounding each would repeat itself
MOST_SUGGESTIONS = 12  # that wait to be rounded; older ones are stale
MOST_PROOF_BYTES = 250_000_000  # a larger proof is let go, as it would strain memory and no one would save it

# Branching
WHOLE = 1e-6  # of a step: a relaxed choice this near one of its values has been made
STRONG_CANDIDATES = 6  # tried at one node; the pseudo-costs rank the rest well enough
STRONG_SHARE = 0.3  # of a tree's effort may go to strong branching
STRONG_START = 0.05  # effort that is free of that limit, since the first branchings shape the whole tree
RELIABLE = 2  # trials after which a choice's pseudo-costs are believed
GAIN_FLOOR = 0.05  # of the best gain is added to each side's, or one idle side would hide the other in their product
