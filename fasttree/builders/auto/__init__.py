"""AutoBoost: boosters whose settings are chosen by validation, averaged into one."""
