"""The wide zoo: many architectures, exported as their users do and compared with onnxruntime.

Weights are seeded, and most models are cut to two layers and narrow widths. To add a model, give it
a row in the MODELS of a file here. An export is kept, so delete its folder after you change its
recipe. Exports have the zoo's layout, so `./dev bench --zoo FOLDER NAME` times them.
"""
