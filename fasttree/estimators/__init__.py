"""Parameters, validation, fit and predict."""
