//! Orders that could lose data: restores, removals, and the volumes of a cluster's users.
