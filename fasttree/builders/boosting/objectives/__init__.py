"""What boosting minimises. A new loss is a subclass of `Objective`, and a struct in `kernels.boosting.losses`."""
