"""Parameters, validation, fit and predict. Each family has a folder, and what they share stands here."""

import sys

# Pickles of the first release look for their classes in these modules, and in `boosting`.
sys.modules.update({f"{__name__}.{name}": sys.modules["fasttree"] for name in ("classic", "forest", "tree")})
