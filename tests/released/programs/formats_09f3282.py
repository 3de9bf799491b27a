"""The examples of docs/formats.md in 09f3282."""

import numpy as np
import onnxruntime
import tl2cgen
import fasttree

X = np.random.default_rng(0).normal(size=(500, 4))
model = fasttree.GradientBoostingRegressor(10).fit(X, X[:, 0] * X[:, 1])
rows = fasttree.embed.encode(model, X)

session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString())
assert np.allclose(session.run(["values"], {"X": rows})[0][:, 0], model.predict(X))

tl2cgen.generate_c_code(fasttree.to_treelite(model), "model_source", {})  # main.c and header.h, for C or Fortran
