"""Other libraries' fitted models as ours."""
