"""Parameters, validation, fit and predict."""

from ..pickling import serve_old_modules

serve_old_modules()
