"""BoostingParams, round by round."""
