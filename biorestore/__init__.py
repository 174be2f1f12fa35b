"""Restores iris frames and face photographs, without PyTorch or the rest of this project.

`images.decoding.read_image` reads a file. `iris.restoration.IrisRestorer` and
`face.restoration.FaceRestorer` take the image and return a `result.Result`. Each is given its
network as a plain object that works on NumPy arrays, so any runtime can run it.
"""
