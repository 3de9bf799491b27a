"""What is read from finished trees: structure, gains and SHAP values."""
