"""What each DVC stage does.

Importing this package turns off the libraries' telemetry and update checks, and makes other
settings that they read from the environment as they load.
"""

import os

for _name, _value in {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    # PyTorch would build some plain CUDA operations with Triton, which fails without a compiler.
    "TORCH_DISABLE_NATIVE_JIT": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # For repeatable matrix products.
}.items():
    os.environ.setdefault(_name, _value)
