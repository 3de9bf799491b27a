"""The grower of forests with Gini or squared error on byte bins. docs/architecture.md follows a tree through it."""
